"""From a captured graph to loop nests."""

from framejit.lowering.pipeline import lower

__all__ = ["lower"]
