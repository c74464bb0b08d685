"""A JIT compiler that makes unmodified NumPy code fast with one decorator."""
