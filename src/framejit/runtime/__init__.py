"""The driver: decorated functions, their options and counters, and the way from a miss to code."""
