"""Hand-written kernels against PyTorch and against the device's peaks."""
