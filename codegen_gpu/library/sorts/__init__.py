"""Sorts of unsigned keys. `routines/sorting.py` chooses among them by the length of the rows."""
