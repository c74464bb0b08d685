"""A whole captured program."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from framejit.ir.nodes import Node, Region, Value
from framejit.shapes import Size


class Graph:
    """Every back end turns it into a callable that takes one Python object per input and returns
    `(exit, *values)`, or None if a `guard` failed. A graph is itself such a callable.
    """

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.inputs: list[Value] = []
        # Backed scalars and the guards on them. It has no effects and no terminator.
        self.prologue = Region()
        self.body = Region()
        # The pairs of array inputs that may overlap although one is written. The caller's guards
        # keep a written input apart from every other input.
        self.may_overlap: set[frozenset[Value]] = set()
        # Symbols that the guards have made equal to something older or static.
        self.equalities: dict[Value, Size] = {}
        # Array inputs, never written, from which something is computed once for a polled loop. The
        # run time leaves at a poll if someone else has changed one.
        self.watched: list[Value] = []
        # Whether other threads may run only at polls, as it reads and then writes what they share.
        self.is_atomic = False
        # If the program works on a GPU's arrays, so that inputs may be stand-ins for those: the
        # package whose arrays the results are, and the GPU, such as "cuda:0".
        self.array_library = self.gpu = ""
        # Whether exact operations stand for a routine of NumPy's that works in another way.
        self.rounds_differently = False
        # What its `call` nodes run, and theirs. Each `is_called`, and has no such list of its own.
        self.functions: list[Graph] = []
        self.is_called = False
        # After scheduling: the ops that share each nest, and the nodes that were written for them.
        self.fusions: list[tuple[list[Node], list[Node]]] = []

    def walk(self) -> Iterator[Node]:
        yield from self.prologue.walk()
        yield from self.body.walk()

    @property
    def numpy_takes_its_arrays(self) -> bool:
        """Whether a call of NumPy's works on them in CPython, as it does not on PyTorch's."""
        return self.array_library in ("", "cupy", "jaxlib")

    @property
    def on_device(self) -> bool:
        return bool(self.array_library)

    @property
    def with_functions(self) -> list[Graph]:
        return [self, *self.functions]

    def walk_with_functions(self) -> Iterator[Node]:
        for graph in self.with_functions:
            yield from graph.walk()

    def __call__(self, *inputs: Any) -> tuple[Any, ...] | None:
        from framejit.ir.interpreter import interpret

        given = dict(zip(self.inputs, inputs, strict=True))
        return interpret(given, self.prologue, self.body, functions=self.functions)

    def __str__(self) -> str:
        from framejit.ir.printer import Printer

        texts = [Printer().graph(x.inputs, x.prologue, x.body) for x in self.with_functions]
        for number, function in enumerate(self.functions):
            texts[1 + number] = f"function {number} {function.name}{texts[1 + number][5:]}"
        return "\n".join(texts)
