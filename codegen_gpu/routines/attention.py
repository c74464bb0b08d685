"""Whether a GPU takes the offer of attention as one routine, and the steps that it becomes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from framejit import ir, logs, shapes
from framejit.codegen_gpu.hardware import GpuTarget, NeedsHost
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.tensor_ops import MAX_RANK
from framejit.codegen_gpu.library.attention import tilings
from framejit.codegen_gpu.library.attention.backward import (
    BY_KEYS,
    BY_QUERIES,
    BY_VALUES,
    Pass,
    plan_backward,
)
from framejit.codegen_gpu.library.attention.forward import plan_forward
from framejit.codegen_gpu.library.attention.problem import FLOAT32, LONGEST, Problem
from framejit.codegen_gpu.routines.site import Algorithm, Site
from framejit.codegen_gpu.tiles.work_queue import MOST_ITEMS
from framejit.compiler.analysis.cost import estimate
from framejit.ir import Value
from framejit.ir.attention import Attention, Mods, attend, attend_backward
from framejit.ops.common.operands import operand
from framejit.ops.table import Traced

_MOST_CAPTURED = 64  # parameters of a kernel that the user's functions may need


def _heads(target: GpuTarget, q: Value, v: Value) -> tuple[int, int]:
    if not target.has_mma:
        raise NeedsHost("it has no tensor cores")
    features, values = q.shape[-1], v.shape[-1]
    if not (isinstance(features, int) and isinstance(values, int)):
        raise NeedsHost("the size of a head is not fixed")
    if (
        not 0 < min(features, values) <= max(features, values) <= tilings.WIDEST_HEAD
        or q.array.ndim > MAX_RANK
    ):
        raise NeedsHost("its heads are too wide, or it has too many axes")
    return features, values


def _forward_tiling(target: GpuTarget, q: Value, v: Value, mods: Mods) -> tilings.Tiling:
    tiling = tilings.forward_tiling(
        target, estimate(q.shape[-2]), *_heads(target, q, v), mods.score is not None
    )
    if tiling is None:
        raise NeedsHost("its tiles do not fit")
    return tiling


def _passes(target: GpuTarget, q: Value, v: Value, mods: Mods) -> list[Pass]:
    features, values = heads = _heads(target, q, v)

    def fitted(*adjoints: int) -> Pass | None:
        rows = estimate((q if BY_QUERIES in adjoints else v).shape[-2])
        summed = [values if n == BY_VALUES else features for n in adjoints]
        tiling = tilings.backward_tiling(target, rows, *heads, summed, mods.score is not None)
        return tiling and Pass(adjoints, tiling)

    both = fitted(BY_KEYS, BY_VALUES)
    found = [fitted(BY_QUERIES), *([both] if both else [fitted(BY_KEYS), fitted(BY_VALUES)])]
    if not all(found):
        raise NeedsHost("the tiles of its gradient do not fit")
    return list(filter(None, found))


def has_kernel(node: ir.Extern, target: GpuTarget) -> bool:
    routine, (q, _, v, *others) = node.routine, node.arguments
    assert isinstance(routine, Attention)
    try:
        (_passes if routine.is_gradient else _forward_tiling)(target, q, v, routine.mods)
        sizes = (size for x in others if x.is_array for size in x.array.symbols)
        if len({x for x in (*others, *sizes) if not isinstance(x, ir.Const)}) > _MOST_CAPTURED:
            raise NeedsHost("its functions read too many values")
    except NeedsHost as reason:
        logs.log("fusion", f"The attention at {node.origin} runs in tiles: {reason}.")
        return False
    return True


def _leave_step(
    site: Site,
    plan: Callable[[KernelBuilder, Problem, list[Value], list[Value]], None],
    arrays: Sequence[Traced],
    scalars: Sequence[Any],
    captured: Sequence[Traced],
    mods: Mods,
) -> list[Traced]:
    """`plan` gets the problem, the arrays and the results."""
    b, (q, k, v, *others) = site.b, arrays
    (*leading, queries, features), keys, values = q.shape, k.shape[-2], v.shape[-1]
    rows, out = (*leading, queries), (*leading, queries, values)
    expected = (*leading, keys, features), (*leading, keys, values), out, rows, rows, rows
    for array, shape in zip(arrays[1:], expected, strict=False):
        for pair in zip(array.shape, shape, strict=True):
            site.require(b.compare("equal", *pair), "the arrays' shapes differ")
    for size in (size for x in captured for size in x.shape):
        site.require(b.compare("greater", size, 0), "a function reads an empty array")
    for size in (*rows, keys):
        site.require_within(1, size, LONGEST)
    for limit in scalars[:2]:
        site.require_within(-LONGEST, b.size(operand(b, limit).value), LONGEST)
    for length in (queries, keys):
        site.require_within(1, shapes.product(leading) * length, MOST_ITEMS)
    if others:
        results = [site.empty(x.dtype, x.shape) for x in (q, k, v)]
    else:
        results = [site.empty(q.dtype, out), site.empty(FLOAT32, rows), site.empty(FLOAT32, rows)]
    are_arrays, count = [x.is_array for x in captured], len(results)

    def planned(b: KernelBuilder, given: list[Value], *numbers: Value) -> None:
        own, supplies = given[count:][: len(arrays)], (numbers[3:], given[count + len(arrays) :])
        kinds = list(map(iter, supplies))
        operands = [next(kinds[is_array]) for is_array in are_arrays]
        plan(b, Problem.of(b, own[0], own[1], numbers[:3], mods, operands), own, given[:count])

    read = [*arrays, *(x for x in captured if x.is_array)]
    site.step(planned, results, read, [*scalars, *(x for x in captured if not x.is_array)])
    logs.log("fusion", f"`{site.node.routine.name}` at {site.node.origin} uses tensor cores.")
    return results


def _forward(
    site: Site,
    q: Traced,
    k: Traced,
    v: Traced,
    band: Sequence[Traced],
    scale: Traced,
    captured: Sequence[Traced],
    *,
    mods: Sequence[Any],
    offer: int,
) -> list[Traced]:
    decoded = Mods.decoded(mods)
    tiling = _forward_tiling(site.device.target, q.value, v.value, decoded)

    def plan(b: KernelBuilder, problem: Problem, arrays: list[Value], results: list[Value]) -> None:
        plan_forward(b, problem, tiling, arrays, results)

    return _leave_step(site, plan, [q, k, v], [*band, scale], captured, decoded)


def _backward(
    site: Site,
    q: Traced,
    k: Traced,
    v: Traced,
    band: Sequence[Traced],
    scale: Traced,
    captured: Sequence[Traced],
    adjoint: Traced,
    statistics: Sequence[Traced],
    *,
    mods: Sequence[Any],
    offer: int,
) -> list[Traced]:
    decoded = Mods.decoded(mods)
    passes = _passes(site.device.target, q.value, v.value, decoded)

    def plan(b: KernelBuilder, problem: Problem, arrays: list[Value], results: list[Value]) -> None:
        plan_backward(b, problem, passes, arrays[:4], arrays[4:], results)

    return _leave_step(
        site, plan, [q, k, v, adjoint, *statistics], [*band, scale], captured, decoded
    )


ALGORITHMS: dict[Any, Algorithm] = {attend: _forward, attend_backward: _backward}
