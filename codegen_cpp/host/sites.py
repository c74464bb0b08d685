"""Descriptions of the places where values cross between native code and Python.

The run time does the boxing from these tables, so generated code only writes the few words that are
not known at compile time. The words of an item are, by its kind:

    a scalar           its bytes, in one word or two
    an object          its buffer
    an array           its buffer, its data pointer, its shape and its strides in elements

Inputs and the results of externs come back in *cells* of `CELL_WORDS` words: a scalar's bytes, or a
buffer, a data pointer, and pointers to the NumPy array's own shape and strides.
"""

from __future__ import annotations

import enum
from collections.abc import Sequence
from dataclasses import field
from typing import Any, NamedTuple

from framejit.ir import ArrayType, ScalarType, Type
from framejit.ir.native import NativeFunction
from framejit.structs import mutable

ENTRY = "framejit_graph"
CELL_WORDS = 4
ANY_SIZE = -(2**63)


class ItemKind(enum.IntEnum):
    CONSTANT = 0
    PYTHON_BOOL = 1
    PYTHON_INT = 2
    PYTHON_FLOAT = 3
    PYTHON_COMPLEX = 4
    NUMPY_SCALAR = 5
    OBJECT = 6
    ROOT = 7
    STACK_ROOT = 8
    VIEW = 9


class SiteItem(NamedTuple):
    kind: ItemKind
    at: int = 0  # its first word
    ndim: int = 0
    writeable: bool = True
    link: int = 0  # a view's root among the items; a result's slot
    detail: Any = None  # the constant, the dtype, or an object's class


def item_for(type_: Type, at: int = 0, link: int = 0) -> SiteItem:
    if isinstance(type_, ArrayType):
        return SiteItem(ItemKind.ROOT, at, type_.ndim, type_.writeable, link, type_.dtype)
    if isinstance(type_, ScalarType):
        kind = (
            ItemKind(1 + "bifc".index(type_.dtype.kind)) if type_.python else ItemKind.NUMPY_SCALAR
        )
        return SiteItem(kind, at, detail=type_.dtype)
    return SiteItem(ItemKind.OBJECT, at, link=link, detail=type_.cls)


@mutable
class Site:
    target: Any = None  # an exit's number, or the function to call
    pure: bool = True
    native: str | None = None
    options: Sequence[int] = ()
    native_operands: int = 0  # how many of the outputs are for the native routine
    words: list[int] = field(default_factory=list)
    dynamic: list[int] = field(default_factory=list)  # where each word that code writes belongs
    outputs: list[int] = field(default_factory=list)  # the snapshot or the operands, as items
    items: list[SiteItem] = field(default_factory=list)
    results: list[SiteItem] = field(default_factory=list)

    def packed(self) -> tuple[Any, ...]:
        tables: Any = self.words, self.dynamic, self.outputs, self.items, self.results
        native = self.native, tuple(self.options), self.native_operands
        return (*map(tuple, tables), self.target, self.pure, *native)


class Tables(NamedTuple):
    """All that the run time needs beside a graph's code."""

    inputs: Site
    sites: list[Site]
    constants: list[object]
    imports: dict[str, NativeFunction]
    word_count: int
    slot_count: int
    is_threaded: bool
    sharing: tuple[bool, bool, bool, tuple[int, ...]]  # see `Sharing` in `bridge.h`
    kernel_count: int

    def packed(self) -> tuple[Any, ...]:
        sites = tuple(site.packed() for site in self.sites)
        sizes = self.word_count, self.slot_count, self.is_threaded, self.sharing
        return self.inputs.packed(), sites, tuple(self.constants), *sizes
