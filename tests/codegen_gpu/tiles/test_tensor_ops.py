"""The tile layer and the ops under it, in small kernels: emulated, and on a real GPU."""

import functools
import math
from unittest import mock

import ml_dtypes
import numpy as np
import pytest

from framejit import codegen_gpu, ir
from framejit.codegen_gpu import library
from framejit.codegen_gpu.emitters.ptx_tensor import TensorOps
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.host import place
from framejit.codegen_gpu.kernels import tensor_ops
from framejit.codegen_gpu.kernels.launch_verifier import LaunchVerifier
from framejit.codegen_gpu.tiles import accumulators, rings
from framejit.codegen_gpu.tiles.accumulators import Accumulator, across_row, finished, multiply
from framejit.codegen_gpu.tiles.global_tensors import GlobalTensor, aligned
from framejit.codegen_gpu.tiles.shared_tiles import TileShape
from framejit.codegen_gpu.tiles.tile_kernel import TileKernel, tile_kernel
from framejit.compiler.pipeline import lower
from framejit.errors import DeviceError
from framejit.ir import PY_FLOAT, Const, InvalidGraph, Node, ScalarType
from tests.codegen_gpu.emulator import emulated

FLOAT32 = np.dtype(np.float32)


def small(*shape, dtype=np.float16):
    return np.random.default_rng(math.prod(shape)).integers(-3, 4, shape).astype(dtype)


def planned_by(write):
    """In place of a scan, `write` gets a builder, the result, and the other inputs."""

    def plan(b, node):
        b.allocate(node.result)
        tensors = [aligned(b, x, x.array) for x in b.graph.inputs[1:]]
        write(b, GlobalTensor(node.result, node.result.array), *tensors)

    return mock.patch.dict(library.PLANNERS, {ir.Scan: plan})


def graph_of(*arrays):
    b = ir.Builder()
    like, *_ = map(b.array_input, arrays)
    b.exit(ir.Snapshot(0, [b.scan("add", like, 0)]))
    return b.graph


def run(write, like, *arrays):
    with planned_by(write):
        return codegen_gpu.compile_graph(graph_of(like, *arrays), "cuda")(like, *arrays)[1]


def store(k, sums, tile, out, corner):
    with rings.storing(k, tile, out, corner):
        sums.write(tile)


def products(b, out, left, right, *, terms, columns, flips=(False, False), cluster=1):
    """An item is 64 rows for each group. The operands that `flips` names are stored transposed."""
    dtype, steps = left.type.dtype, left.type.shape[not flips[0]] // terms
    with tile_kernel(b, "products", -(-out.type.shape[0] // (64 * cluster)), 1, cluster) as k:
        sides = zip(((64, terms), (terms, columns)), flips, strict=True)
        ring = rings.Ring(k, 2, [TileShape(*x[:: 1 - 2 * flip], dtype) for x, flip in sides])
        result = k.tile(TileShape(64, columns, out.type.dtype))

        def produce():
            with ring.producers(), k.items() as (turn, item), b.counting(steps) as step:
                corners = [64 * (item * cluster + k.member), step * terms], [step * terms, 0]
                with ring.filling(turn * steps + step) as slot:
                    for side, tensor in enumerate((left, right)):
                        corner = corners[side][:: 1 - 2 * flips[side]]
                        slot.load(slot.tiles[side], tensor, corner, is_common=side == 1)

        def consume():
            zeros = Accumulator.zeros(k, 64, columns, accumulators.sum_dtype(dtype))
            with k.items() as (turn, item):

                def add(step, values):
                    pairs = zip(ring.wait(turn * steps + step), flips, strict=True)
                    factors = [tile.T if flip else tile for tile, flip in pairs]
                    (sums,) = finished(multiply(k, *factors, zeros.holding(values)))
                    ring.release(turn * steps + step)
                    return sums.values

                sums = zeros.holding(b.rolled(steps, zeros.values, add))
                store(k, sums, result, out, [64 * (item * cluster + k.member), 0])
            rings.finish_stores(k)

        k.specialise(produce, consume)


@pytest.mark.parametrize(
    ("terms", "columns", "flips"),
    [
        (32, 16, (False, False)),
        (16, 96, (True, False)),
        (16, 48, (False, True)),
        pytest.param(128, 64, (True, True), marks=pytest.mark.gpu),
        pytest.param(64, 128, (False, False), marks=pytest.mark.gpu),
    ],
)
def test_every_swizzle_with_either_axis_along_the_lines(terms, columns, flips, tensor_cores):
    left, right = small(200, 3 * terms), small(3 * terms, columns)
    stored = [x.T.copy() if flip else x for x, flip in zip((left, right), flips, strict=True)]
    want = left.astype(np.float32) @ right.astype(np.float32)
    cluster = 1 + (tensor_cores.target.has_wgmma and flips[0])
    write = functools.partial(products, terms=terms, columns=columns, flips=flips, cluster=cluster)
    np.testing.assert_array_equal(run(write, want, *stored), want)


def softmax_products(b, out, queries, keys, values):
    """`w @ values / w.sum(1)` with `w = tril(2 ** (queries @ keys.T / 8))`, by two consumers."""
    dtype, steps, single = out.type.dtype, -(-keys.type.shape[-2] // 32), ScalarType(FLOAT32)
    add, zero = functools.partial(b.combine, "add"), b.const(np.float32(0))
    lowest = b.const(np.float32(-100))
    with tile_kernel(b, "softmax", out.type.shape[0], 2, is_persistent=False) as k:
        once = rings.Ring(k, 1, [TileShape(128, 32, dtype)])
        ring = rings.Ring(k, 2, [TileShape(32, 32, dtype)] * 2)
        result = k.tile(TileShape(64, 32, dtype), for_each_consumer=True)

        def produce():
            with ring.producers(), k.items() as (turn, head):
                with once.filling(turn) as slot:
                    slot.load(*slot.tiles, queries, [head, 0, 0])
                with b.counting(steps) as step, ring.filling(turn * steps + step) as slot:
                    for tile, tensor in zip(slot.tiles, (keys, values), strict=True):
                        slot.load(tile, tensor, [head, 32 * step, 0])

        def consume():
            zeros, top = Accumulator.zeros(k, 64, 32, FLOAT32), 64 * k.warpgroup
            with k.items() as (turn, head):
                own = once.wait(turn)[0].rows(top, 64)

                def attend(step, carried):
                    def weight(score, row, column):
                        power = b.combine("multiply", score, b.const(np.float32(0.125)))
                        seen = b.compare(
                            "less_equal", 32 * step + column, top + zeros.own_rows[row]
                        )
                        power = b.emit(tensor_ops.FastMaximum, [power, lowest], single)
                        found = b.emit(tensor_ops.FastExp2, [power], single)
                        return b.scalar("where", [seen, found, zero], single)

                    key_tile, value_tile = ring.wait(turn * steps + step)
                    weights = finished(multiply(k, own, key_tile.T))[0].map(weight)
                    onto = zeros.holding(carried[2:])
                    (mixed,) = finished(multiply(k, weights.as_operand(dtype), value_tile, onto))
                    ring.release(turn * steps + step)
                    return [*map(add, carried, weights.own_totals(add)), *mixed.values]

                carried = b.rolled(steps, [zero, zero, *zeros.values], attend)
                once.release(turn)
                totals = [across_row(k, total, add) for total in carried[:2]]
                mixed = zeros.holding(carried[2:])
                mixed = mixed.map(
                    lambda x, row, _: b.emit(tensor_ops.FastDivide, [x, totals[row]], single)
                )
                store(k, mixed, result, out, [head, top, 0])
            rings.finish_stores(k)

        k.specialise(produce, consume)


def softmax_operands(dtype=np.float16):
    return [small(*shape, dtype=dtype) for shape in ((2, 100, 32), (2, 120, 32), (2, 121, 32))]


@pytest.mark.parametrize(
    "dtype", [np.float16, pytest.param(ml_dtypes.bfloat16, marks=pytest.mark.gpu)]
)
def test_a_product_in_registers_is_the_operand_of_another(dtype, tensor_cores):
    queries, keys, values = operands = softmax_operands(dtype)
    weights = np.tril(2 ** (queries.astype(float) @ keys.astype(float).mT / 8))
    want = weights @ values[:, :120].astype(float) / weights.sum(-1, keepdims=True)
    got = run(softmax_products, queries, *operands).astype(float)
    np.testing.assert_allclose(got, want, atol=8 * float(ml_dtypes.finfo(dtype).eps))


def windows(b, out, image, weights):
    """A 2×2 convolution with a stride of 2 and padding, of `(1, 1, height, width, channels)`.

    The result is transposed. One thread could fill the ring, but all of them gather the weights.
    """
    dtype = image.type.dtype
    with tile_kernel(b, "windows", out.type.shape[0], 1) as k:
        ring = rings.Ring(
            k, 3, [TileShape(64, 32, dtype), TileShape(16, 32, dtype)], by_threads=True
        )
        result = k.tile(TileShape(16, 64, dtype))

        def produce():
            with (
                k.items() as (turn, item),
                b.counting(4) as tap,
                ring.filling(4 * turn + tap) as slot,
            ):
                corner = [*b.unflatten(item, [2, 2]), *(n - 1 for n in b.unflatten(tap, [2, 2])), 0]
                slot.load(slot.tiles[0], image, corner, lines=[1, 1, 8, 8], steps=[1, 1, 2, 2])
                slot.gather(
                    slot.tiles[1], weights.root, lambda at: (weights.type.offset_of([tap, *at]), 8)
                )

        def consume():
            with k.items() as (turn, item):
                sums = None
                for tap in range(4):
                    pixels, filters = ring.wait(4 * turn + tap)
                    (sums,) = finished(multiply(k, pixels, filters.T, sums))
                    ring.release(4 * turn + tap)
                with rings.storing(k, result, out, [item, 0, 0]):
                    sums.write(result.T)
            rings.finish_stores(k)

        k.specialise(produce, consume)


def test_boxes_of_five_axes_with_steps_reach_outside_the_array(tensor_cores):
    image, weights = small(2, 2, 14, 13, 24), small(4, 16, 32)
    padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 2), (0, 8)]).astype(np.float32)
    taps = [padded[:, :, i::2, j::2].reshape(4, 64, 32) for i in range(2) for j in range(2)]
    want = sum(w @ tap.mT for w, tap in zip(weights, taps, strict=True)).astype(np.float16)
    np.testing.assert_array_equal(run(windows, want, image, weights), want)


PLAIN = functools.partial(products, terms=16, columns=16, flips=(False, True))
PLAIN_OPERANDS = small(64, 16, dtype=np.float32), small(64, 96), small(16, 96)


@pytest.mark.parametrize(
    "left_out", [tensor_ops.WarpgroupFence, tensor_ops.WarpgroupWait, tensor_ops.ProxyFence]
)
def test_the_emulator_shows_a_missing_fence_or_wait(left_out, monkeypatch):
    def skip(self, node):
        self.values.update(zip(node.results, map(self.get, node.args), strict=True))

    monkeypatch.setattr(TensorOps, TensorOps._rule_names[left_out], skip)
    _, left, right = PLAIN_OPERANDS
    with emulated("hopper"), pytest.raises((AssertionError, DeviceError)):
        np.testing.assert_array_equal(run(PLAIN, *PLAIN_OPERANDS), left @ right.T)


def test_the_emulator_shows_a_wrong_phase(monkeypatch):
    wait = rings.Ring._wait
    monkeypatch.setattr(
        rings.Ring, "_wait", lambda self, first, step, lap: wait(self, first, step, 0)
    )
    with emulated("hopper"), pytest.raises(DeviceError):
        run(PLAIN, *PLAIN_OPERANDS)


def launches(write, operands, architecture="sm_90a"):
    target = GpuTarget("ptx", architecture=architecture)
    with planned_by(write):
        return place(lower(graph_of(*operands), "gpu"), target).graph


def test_every_op_has_a_rule_and_is_reached():
    ops = {op for op in Node.declared.values() if issubclass(op, tensor_ops.TensorOp)}
    graphs = [
        launches(functools.partial(PLAIN, cluster=2), PLAIN_OPERANDS),
        launches(PLAIN, PLAIN_OPERANDS, "sm_80"),
        launches(softmax_products, [small(2, 100, 32), *softmax_operands()]),
    ]
    assert ops == TensorOps._rule_names.keys()
    assert ops <= {type(node) for graph in graphs for node in graph.walk()}


def test_tiles_that_do_not_fit_are_left_to_the_cpu():
    def write(b, *tensors):
        with mock.patch.object(TileKernel, "tile", lambda k, shape: shape.at(k.allocate(1 << 20))):
            PLAIN(b, *tensors)

    assert not any(
        isinstance(n, tensor_ops.TensorOp) for n in launches(write, PLAIN_OPERANDS).walk()
    )


@pytest.mark.parametrize(
    ("op", "field", "spoil", "problem"),
    [
        (tensor_ops.WarpgroupMma, "right", lambda _: np.dtype(np.int8), "no product takes"),
        (tensor_ops.WarpgroupMma, "rest", lambda rest: rest[:-1], "wrong number of sums"),
        (tensor_ops.WarpgroupMma, "left_at", lambda x: x._replace(start=8), "bad descriptor"),
        (tensor_ops.WarpgroupWait, "registers", lambda x: x[1:], "not the operands"),
        (tensor_ops.TensorLoad, "map", lambda x: x._replace(box=(512, 16)), "bad box"),
        (tensor_ops.TensorLoad, "map", lambda x: x._replace(first=99), "does not describe"),
        (tensor_ops.TensorLoad, "members", lambda _: 2, "cluster is of another size"),
        (tensor_ops.TensorStore, "corner", lambda x: x[1:], "bad rank"),
        (tensor_ops.MbarrierWait, "parity", lambda _: Const(PY_FLOAT, 0.5), "not an int64"),
    ],
)
def test_what_the_hardware_lacks_is_refused(op, field, spoil, problem):
    graph = launches(PLAIN, PLAIN_OPERANDS)
    node = next(node for node in graph.walk() if isinstance(node, op))
    setattr(node, field, spoil(getattr(node, field)))
    with pytest.raises(InvalidGraph, match=problem):
        LaunchVerifier(graph).run()
