"""What the hardware demands of each op of `tensor_ops.py`, beyond its declaration."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels import tensor_ops as ops
from framejit.ir import DType, Value

_SWIZZLES = 32, 64, 128
Demands = Iterator[tuple[bool, str]]


def _are(values: Iterable[Value], dtype: object) -> bool:
    return all(value.is_scalar and value.dtype == dtype for value in values)


def demands(node: ops.TensorOp, launch: gpu_ops.Launch) -> Demands:
    """Conditions, each with what is wrong if it does not hold."""
    if isinstance(node, (ops.InArena, ops.TensorCopy, ops.WarpgroupMma)):
        yield isinstance(node.arena.node, ops.SharedArena), "that is not the arena"
    if isinstance(node, (ops.InArena, ops.TensorCopy, ops.NamedBarrier)):
        yield all(x.root is x for x in node.args if x.is_array), "an array is not a root"
        yield _are((x for x in node.args if x.is_scalar), "int64"), "an offset is not an int64"
    match node:
        case ops.SharedArena():
            arenas = sum(isinstance(each, ops.SharedArena) for each in launch.walk())
            yield arenas == 1, "a kernel has several arenas"
            yield launch.threads % ops.WARPGROUP == 0, "the group is not whole warpgroups"
        case ops.NamedBarrier():
            yield node.threads % ops.WARP == 0, "a barrier is not for whole warps"
        case ops.SetRegisters():
            yield node.count in range(24, 257, 8), "bad number of registers"
        case ops.TensorLoad() | ops.TensorStore():
            yield from _of_copy(node, launch)
        case ops.LoadMatrices():
            yield len(node.results) == 4 and _are(node.results, "uint32"), "not four registers"
        case ops.WarpMma():
            yield len(node.registers) == 10 and len(node.results) == 4, "wrong number of registers"
            yield not node.left.name.startswith("float8"), "only a warpgroup multiplies float8"
            yield from _of_product(node, node.registers[:6], node.registers[6:])
        case ops.WarpgroupMma():
            yield from _of_warpgroup_product(node)
        case ops.PassesRegisters():
            types = [[x.type for x in values] for values in (node.registers, node.results)]
            yield types[0] == types[1], "the results are not the operands"
            yield all(x.dtype.itemsize == 4 for x in node.registers), "not 32-bit registers"
        case ops.PackPair():
            yield _are(node.args, "float32") and _are(node.results, "uint32"), "wrong types"
            yield node.dtype.name in ("float16", "bfloat16"), "not a 16-bit float"
        case ops.FastExp2() | ops.FastMaximum() | ops.FastDivide():
            yield _are([*node.args, node.result], "float32"), "wrong types"


def _of_copy(node: ops.TensorLoad | ops.TensorStore, launch: gpu_ops.Launch) -> Demands:
    box, steps = node.map.box, node.map.steps
    yield len(node.corner) == len(box) == len(steps) <= ops.MAX_RANK, "bad rank"
    yield node.map.described.stop <= len(launch.described), "the launch does not describe the array"
    yield all(0 < n * step <= 256 for n, step in zip(box, steps, strict=True)), "bad box"
    yield steps[-1] == 1 and max(steps) <= 8, "bad steps"
    yield node.map.swizzle in _SWIZZLES, "no such swizzle"
    yield box[-1] * node.map.dtype.itemsize == node.map.swizzle, "a line is not as long as that"
    if isinstance(node, ops.TensorLoad):
        yield node.members in (1, launch.cluster), "the cluster is of another size"


def _family(dtype: DType) -> str:
    return "integer" if dtype.kind in "iu" else dtype.name.partition("_")[0]


def _of_product(
    node: ops.WarpMma | ops.WarpgroupMma, packed: list[Value], sums: list[Value]
) -> Demands:
    known = {node.left.name, node.right.name} <= ops.OPERAND_TYPES.keys()
    yield known and _family(node.left) == _family(node.right), "no product takes these dtypes"
    yield _are(packed, "uint32"), "an operand is not packed"
    total = "int32" if node.left.kind in "iu" else "float32"
    yield _are(sums + node.results, total), f"the sums are not {total}"


def _of_warpgroup_product(node: ops.WarpgroupMma) -> Demands:
    yield from _of_product(node, [] if node.left_at else node.left_operands, node.sums)
    offsets = [node.right_offset, *(node.left_operands if node.left_at else ())]
    yield _are(offsets, "int64"), "an offset is not an int64"
    columns = 2 * len(node.results)
    unit = 16 if node.left.kind in "iu" and columns > 32 else 8
    yield columns in range(unit, 257, unit), "bad number of columns"
    yield len(node.sums) in (0, len(node.results)), "wrong number of sums"
    for place in filter(None, (node.left_at, node.right_at)):
        yield place.swizzle in _SWIZZLES and place.start % 16 == 0, "bad descriptor"
        yield not place.lines_are_terms or node.left.itemsize == 2, "only 16 bits can be transposed"
