"""Tools that show what the compiler did. They follow the driver as listeners; see `records.py`."""

from framejit.diagnostics.explanation import explain

__all__ = ["explain"]
