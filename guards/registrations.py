"""A class may be registered with an abstract one after a graph has taken it for no subclass.

A guard for each such pair would keep the classes alive, and CPython's count of all registrations
differs from process to process. So the pairs are noted here, and one guard asks about them all.
"""

from __future__ import annotations

import abc
import weakref

_unrelated: weakref.WeakKeyDictionary[type, weakref.WeakSet[type]] = weakref.WeakKeyDictionary()
_checked_at: object = None
_surprises = 0


def inherits(cls: type, classes: tuple[type, ...]) -> bool:
    """`issubclass`. A stored capture calls it again, and so has its pairs noted too."""
    if not (answer := issubclass(cls, classes)):
        _unrelated.setdefault(cls, weakref.WeakSet()).update(classes)
    return answer


def surprises(_: object = None) -> int:
    """How often a noted class has turned out to be a subclass after all."""
    global _checked_at, _surprises
    if (token := abc.get_cache_token()) != _checked_at:
        for cls, classes in list(_unrelated.items()):
            for base in [base for base in classes if issubclass(cls, base)]:
                classes.discard(base)
                _surprises += 1
        _checked_at = token
    return _surprises
