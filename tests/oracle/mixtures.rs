//! Mixtures of experts.

use gramlens::Device;

#[test]
fn cpu_tmp() {
    for model in ["qwen3-moe", "mixtral"] {
        super::assert_equals_the_oracle(model, Device::Cpu);
    }
}

#[test]
fn simulated_tmp() {
    let body = || {
        for model in ["qwen3-moe", "mixtral"] {
            super::assert_equals_the_oracle(model, Device::Cuda(0))
        }
    };
    super::harness::simulate(&[], body).assert_finished();
}
