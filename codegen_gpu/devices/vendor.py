"""What the calls of NVIDIA's libraries have in common.

They are made from Python, which adds microseconds to work that takes tens. Device addresses are
declared as integers. Work space comes from the caller's own stream, so no two streams share any.
"""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, Protocol, TypeVar

from framejit.codegen_gpu.devices.device import OUT_OF_MEMORY, ModuleDevice
from framejit.errors import DeviceError

_Kept = TypeVar("_Kept")


class Caller(Protocol):
    stream: int
    stream_key: int  # the same only for the same stream, as its handle need not be

    def work_space(self, size: int) -> int:
        """The address of so many bytes, which last until this is asked again or the call ends."""


class VendorLibrary:
    name: str
    out_of_memory = OUT_OF_MEMORY

    def __init__(self, device: ModuleDevice) -> None:
        self.device = device
        # A plan or a handle holds its stream, so setting that and queueing the work are one step.
        self.lock = threading.RLock()

    def check(self, status: int) -> None:
        if status == self.out_of_memory:
            self.device.check(OUT_OF_MEMORY, f"calling {self.name}")
        if status:
            raise DeviceError(f"{self.device} failed while calling {self.name}: code {status}.")


class Recent(Generic[_Kept]):
    """The plans or handles that were last used. `get` is called under the owner's lock."""

    def __init__(self, owner: VendorLibrary, most: int, destroy: Callable[[_Kept], object]) -> None:
        self._owner, self._most, self._destroy = owner, most, destroy
        self._kept: OrderedDict[Hashable, _Kept] = OrderedDict()
        owner.device.releasers.append(self.clear)

    def get(self, key: Hashable, make: Callable[[], _Kept]) -> _Kept:
        if key in self._kept:
            self._kept.move_to_end(key)
        else:
            self._keep(self._most - 1)
            self._kept[key] = make()
        return self._kept[key]

    def clear(self) -> None:
        with self._owner.lock:
            self._keep(0)

    def _keep(self, count: int) -> None:
        if len(self._kept) > count:
            self._owner.device.wait()  # Work that uses them may still be queued.
        while len(self._kept) > count:
            self._destroy(self._kept.popitem(last=False)[1])
