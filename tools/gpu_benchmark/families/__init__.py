"""Each module is a family: its docstring's first line describes it, and it lists `PROGRAMS`."""
