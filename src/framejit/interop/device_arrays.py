"""Arrays that live on a GPU, presented to the tracer and the guards as NumPy arrays.

Capture reads only an array's header, so a header over the device's address lets all of it (types,
guards, overlap tests) work unchanged. Such a stand-in must never be read, printed or handed to the
user's code: the GPU back end is the only one that looks through it.
"""

from __future__ import annotations

import functools
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from framejit.signals import reraise_interrupt, tolerate

if TYPE_CHECKING:
    from framejit.interop.array_libraries import Library

_PROTOCOLS = "__dlpack_device__", "__cuda_array_interface__"
_NAMESPACES = "", "linalg", "fft"


@functools.cache
def _library(package: str) -> Library:
    """Every first call asks about its arguments, but few have any use for that module."""
    from framejit.interop.array_libraries import library_named

    return library_named(package)


def library_of(value: object) -> Library | None:
    """Of an array whose class may be on a GPU. This runs none of the object's code."""
    cls = type(value)
    if cls is getattr(sys.modules.get("cupy"), "ndarray", None):
        return _library("cupy")
    if issubclass(cls, (np.ndarray, type)):
        return None
    bases = type.__dict__["__mro__"].__get__(cls)
    spaces = [type.__dict__["__dict__"].__get__(base) for base in bases]
    if not any(name in space for space in spaces for name in _PROTOCOLS):
        return None
    packages = [str(space.get("__module__")).partition(".")[0] for space in spaces]
    if "cupy" in packages:
        return None
    # JAX's array is written in C++, and goes by both names.
    known = (each for each in packages if each in ("torch", "jax", "jaxlib"))
    package = next(known, packages[0])
    return _library("jaxlib" if package == "jax" else package)


def gpu_of(value: object) -> str:
    """See `Library.gpu_of`. An array that cannot tell, such as a sharded one, is on none."""
    library = library_of(value)
    if library is not None:
        with tolerate(Exception):
            return library.gpu_of(value)
    return ""


def cupys_gpu(_: object) -> str:
    return _library("cupy").gpu_of(None)


def is_device_array(value: object) -> bool:
    return bool(gpu_of(value))


def stand_in(array: object) -> np.ndarray[Any, Any] | None:
    """None if the library will not share the array, or NumPy has no such dtype."""
    if (library := library_of(array)) is None:
        return None
    try:  # `tolerate` would show in the time of a call
        return library.stand_in(array)
    except Exception as error:
        reraise_interrupt(error)
        return None


def header_of(value: Any) -> Any:
    """A GPU array's stand-in. Anything else is its own."""
    header = stand_in(value) if is_device_array(value) else None
    return value if header is None else header


def kind_of_first(items: object) -> str:
    """The library, dtype and rank of a list's first item, or "" unless that is a GPU's array."""
    first = items[0] if type(items) is list and items else None
    library, header = library_of(first), header_of(first)
    return f"{library.name} {header.dtype} {header.ndim}" if library and header is not first else ""


def cupy_twin(function: Any) -> Any:
    """CuPy's function for one of NumPy's that has the same name, or None."""
    cupy, name = sys.modules.get("cupy"), getattr(function, "__name__", "")
    for path in _NAMESPACES:
        theirs, ours = (getattr(m, path, None) if path else m for m in (cupy, np))
        if name and vars(ours).get(name) is function:
            return getattr(theirs, name, None)
    return None


def numpy_twin(function: Any) -> Any:
    """NumPy's function for one of CuPy's that has the same name, or None."""
    cupy = sys.modules.get("cupy")
    name = getattr(function, "__name__", None) if cupy and _is_of_cupy(function) else None
    if isinstance(name, str):
        name = name.removeprefix("cupy_")
        for path in _NAMESPACES:
            theirs, ours = (getattr(m, path, None) if path else m for m in (cupy, np))
            if getattr(theirs, name, None) is function:
                return getattr(ours, name, None)
        # Some of its ufuncs are known by another name than their own.
        for name, candidate in vars(cupy).items():
            if candidate is function and hasattr(np, name):
                return getattr(np, name)
    return None


def _is_of_cupy(function: Any) -> bool:
    is_plain = type(function).__name__ in ("function", "cython_function_or_method")
    module = function.__module__ if is_plain else type(function).__module__
    return isinstance(module, str) and module.partition(".")[0] == "cupy"
