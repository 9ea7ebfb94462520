//! GGUF files from llama.cpp's tools, against the oracle's results for their dequantised weights.
