"""Check and time framejit on an NVIDIA GPU, beside CuPy, PyTorch and JAX in the same run."""
