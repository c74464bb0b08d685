"""Capture: the frame hook, the symbolic interpreter and the way back to CPython."""
