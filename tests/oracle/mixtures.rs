//! Mixtures of experts against the oracle.

use gramlens::Device;

const MODELS: [&str; 4] = ["qwen3-moe", "mixtral", "gpt-oss", "gemma4-moe"];

#[test]
fn cpu_equals_the_oracle() {
    MODELS.iter().for_each(|model| super::assert_equals_the_oracle(model, Device::Cpu));
}

#[test]
fn simulated_cuda_equals_the_oracle() {
    let check = |model: &&str| super::assert_equals_the_oracle(model, Device::Cuda(0));
    super::harness::simulate(&[], || MODELS.iter().for_each(check)).assert_finished();
}
