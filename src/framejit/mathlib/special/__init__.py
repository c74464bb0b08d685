"""The functions of `scipy.special` that fuse. They have SciPy's edge cases but do not import it."""
