"""Calling a custom op's kernel outside a GPU's graph: a session with nothing else in it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from framejit.codegen_gpu import _launch
from framejit.codegen_gpu.devices import open_device
from framejit.codegen_gpu.devices.device import Device
from framejit.codegen_gpu.host.residency import ExitLayout
from framejit.codegen_gpu.sessions import Array, DeviceSession, Interface, Loan, Session
from framejit.errors import DeviceError
from framejit.interop.array_libraries import CAPTURING
from framejit.interop.device_arrays import gpu_of, header_of, library_of


def call_alone(
    launch: Callable[[Loan, Sequence[Any]], list[Array]],
    args: Sequence[Any],
    mutates: Sequence[int],
    result_count: int,
) -> list[Any]:
    """NumPy's arrays are copied there and back. Results are like the first GPU array, if any."""
    first = next(filter(gpu_of, args), None)
    if (name := gpu_of(first) or "cuda") == CAPTURING:
        raise DeviceError(f"A custom op cannot be launched on {name}.")
    device, library = open_device(name), library_of(first)
    given = list(map(_in_c_order, args))
    headers = list(map(header_of, given))
    arrays = [k for k, x in enumerate(headers) if isinstance(x, np.ndarray)]
    results = range(len(args), len(args) + result_count)
    inputs = [(k, k) for k in arrays]
    interface = Interface(device, _no_kernels(device), results.stop, 0, inputs, {*mutates}, False)
    with device.current():
        session = DeviceSession(interface, library) if library else Session(interface)
        try:
            loan, operands = Loan(session, results), session.take(headers)
            for k in arrays:
                loan.add(k, operands[k], writes=k in mutates)
            made = launch(loan, operands)
            slots = {k: (slot, result_count + k) for k, slot in enumerate(results)}
            _, *made = session.give(ExitLayout(0, result_count, slots, frozenset()), made * 2)
        finally:
            session.close()
    for k in mutates:
        if given[k] is not args[k]:
            args[k][...] = given[k]
    return made


@functools.cache
def _no_kernels(device: Device) -> _launch.Kernels:
    return _launch.Kernels(device.launcher, 0, b"", lambda aligned: [], False)


def _in_c_order(x: Any) -> Any:
    header = header_of(x)
    if isinstance(x, np.ndarray):
        return np.require(x, requirements=["C", "A"])
    if not isinstance(header, np.ndarray) or header.flags.c_contiguous:
        return x
    return x.contiguous() if hasattr(x, "contiguous") else x.copy(order="C")
