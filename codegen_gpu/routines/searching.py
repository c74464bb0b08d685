"""A search that was captured as a call, so that a loop could hoist it as one."""

from __future__ import annotations

import numpy as np

from framejit.codegen_gpu.routines.site import Algorithm, Site, option
from framejit.compiler.expansion.insertion import searched
from framejit.ops.common.operands import cast
from framejit.ops.table import Traced
from framejit.shapes import Size


def _searchsorted(site: Site, a: object, v: object, side: object = "left") -> list[Traced]:
    b, is_right = site.b, option(side, "left", "right") == "right"
    table, keys = site.array(a, "iu"), site.array(v, "iu")
    option((table.ndim, keys.ndim), (1, 1))
    site.require_within(1, table.size, 2**62)
    dtype, places = np.result_type(table.dtype, keys.dtype), site.empty(np.int64, keys.shape)
    table = cast(b, table, dtype)

    def search(k: Size) -> None:
        key = cast(b, b.load(keys.value, [k]), dtype)
        b.put(places.value, [k], searched(table, key, is_right).value)

    b.forall(keys.size, search)
    return [places]


ALGORITHMS: dict[object, Algorithm] = {np.searchsorted: _searchsorted}
