"""Programs: graphs that leave the process. See `docs/export.md`, which also defines the format.

writing/                        a function to a JSON document and array data
container                       those to bytes, and back
loading/                        a document, which is not trusted, to a graph
signature, layouts, results     a call's arguments to the graph's inputs, and its outputs back
program, parts, ahead_of_time   what users call, with `unflatten` and `build`
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from framejit.errors import ExportError, LoadError
from framejit.exporting import container
from framejit.exporting.program import Program
from framejit.runtime.dynamo import without_dynamo


@without_dynamo
def export(
    fn: Callable[..., Any],
    args: Sequence[Any],
    dynamic: bool | Mapping[str, int | Sequence[int]] | None = None,
) -> Program:
    """Capture a whole function as a program that needs neither its source nor its globals.

    Args:
        args: A tuple of example arguments. The function is not called, so they are not changed.
        dynamic: The array sizes that may differ from the example's: True for all that can, or
            their axes by path, as in `{"x": 0, "params['w']": (0, 1)}`.
    """
    from framejit.exporting.writing.capturing import capture_document

    if not callable(fn):
        raise TypeError(f"framejit.export needs a function, not {type(fn).__name__}")
    if not isinstance(args, tuple | list):
        raise TypeError(f"`args` must be a tuple of example arguments, not {type(args).__name__}")
    if not (dynamic is None or isinstance(dynamic, bool | Mapping)):
        raise TypeError(f"`dynamic` must be True or a dict such as {{'x': 0}}, not {dynamic!r}")
    document, data = capture_document(fn, args, dynamic)
    try:
        return Program(json.loads(json.dumps(document)), data)
    except LoadError as error:
        raise ExportError(f"The function cannot be saved as a program: {error}") from error


@without_dynamo
def load(path: str | os.PathLike[str]) -> Program:
    """Read a program that `Program.save` wrote. The file holds no code, and it is verified."""
    try:
        return Program(*container.read(path))
    except LoadError as error:
        raise LoadError(f"Cannot load {os.fspath(path)}: {error}.") from error.__cause__
