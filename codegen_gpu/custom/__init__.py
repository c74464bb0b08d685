"""Custom ops whose kernels we launch ourselves, on a session's own arrays and stream."""
