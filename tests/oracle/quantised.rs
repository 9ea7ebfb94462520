//! Quantised safetensors checkpoints and LoRA adapters, against the oracle's results.
