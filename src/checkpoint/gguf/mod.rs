//! A GGUF file, presented as the files and tensors that transformers would have saved.
