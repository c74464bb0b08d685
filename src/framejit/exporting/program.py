"""What `export` and `load` return. Both build it from the document, so they behave alike."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from framejit.exporting import container
from framejit.exporting.loading.contents import Contents
from framejit.exporting.parts import Unflattened
from framejit.locks import compile_lock
from framejit.options import config
from framejit.runtime import backends
from framejit.runtime.compile_options import CompileOptions
from framejit.runtime.counters import counters
from framejit.runtime.dynamo import without_dynamo


class Program(Contents):
    """One graph with its constraints. Call it as the function that it came from."""

    def __init__(self, document: Any, data: bytes) -> None:
        super().__init__(document, data)
        self._document, self._data = document, data
        self._compiled: dict[str, Callable[..., Any]] = {}
        self.__signature__ = self.signature.parameters

    @property
    def constraints(self) -> list[str]:
        """What the arguments must be, one line each."""
        return list(dict.fromkeys(self.signature.describe()))

    def __repr__(self) -> str:
        return f"<framejit program {self.name}{self.signature.parameters}>"

    def __str__(self) -> str:
        return "\n".join([repr(self), *(f"  {line}" for line in self.constraints), str(self.graph)])

    def __reduce__(self) -> tuple[Any, ...]:
        return Program, (self._document, self._data)

    @without_dynamo
    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.run(self._run_graph, args, kwargs)

    def _run_graph(self, *inputs: Any) -> Any:
        """Compiles when it is first run, which is after the arguments have been checked."""
        if (device := config.device or "cpu") not in self._compiled:
            with compile_lock:
                if device not in self._compiled:
                    options = CompileOptions.of(True, None, device, "native", None, self.fastmath)
                    self._compiled[device] = backends.compile_graph(self.graph, options)
                    counters.graphs += 1
        return self._compiled[device](*inputs)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the program to a file that `framejit.load` reads."""
        container.write(path, self._document, self._data)

    def unflatten(self) -> Unflattened:
        """The program as a tree of the calls that were inlined into it."""
        return Unflattened(self)

    def build(
        self, path: str | os.PathLike[str], *, name: str | None = None, cpu: str | None = None
    ) -> Path:
        """Compile to an object file (`.o`) or a shared library, for C and C++ without Python.

        Returns the path of the header, which is written beside it. `name` is the C function's, and
        `cpu` is "generic" or a level such as "x86-64-v3"; by default the code is for this machine.
        """
        from framejit.exporting.ahead_of_time import build

        return build(self, Path(path), name, cpu)
