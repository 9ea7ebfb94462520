"""The parts of `benches/gpu-check`. None imports PyTorch: the scripts that they run do."""
