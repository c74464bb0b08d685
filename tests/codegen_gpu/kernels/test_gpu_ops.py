"""The GPU's ops: launches run in the interpreter, and the verifier refuses faulty ones."""

import ctypes

import numpy as np
import pytest

import framejit
from framejit import ir
from framejit.codegen_gpu.emitters import cpp, ptx
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.host import place
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.launch_verifier import LaunchVerifier
from framejit.codegen_gpu.kernels.notation import Items
from framejit.codegen_gpu.kernels.tensor_ops import TensorOp
from framejit.ir import PY_FLOAT, PY_INT, Const, InvalidGraph, Node, Stage, Value
from framejit.ir.dataflow import regions_within
from tests.codegen_gpu.emulator.interpreter import LaunchInterpreter, _GpuThread
from tests.codegen_gpu.programs import normal, whole


def scatter(totals, index, peaks):
    np.add.at(totals, index, index)
    np.maximum.at(peaks, index, index)


def normalise(x):
    for _ in range(2):
        x = x / abs(x).max()
    return (x,)


def halve(x):
    while x[0] > 1:
        x = x[::-1] * 0.5
    return (x,)


PROGRAMS = {
    "loop": (halve, np.full(600, 3.0)),
    "vectors": (lambda x: (x * 2,), normal(4096)),
    "rows": (lambda x: (x - x.max(1, keepdims=True),), normal(2, 100)),
    "total": (lambda x: (x.sum(),), whole(300)),
    "tiles": (lambda x, y: (x + y.T,), normal(32, 32), normal(32, 32)),
    "scan": (lambda x: (x.cumsum(),), whole(70)),
    "scatter": (scatter, whole(5), whole(40, high=5), whole(5)),
    "scalars": (normalise, normal(20)),
    "products": (
        lambda a, b: (a @ b, b.transpose(0, 2, 1) @ a[1].T),
        whole(2, 20, 31, dtype=np.float32, high=9),
        whole(2, 31, 24, dtype=np.float32, high=9),
    ),
}


def placed(name, wave=32):
    function, *args = PROGRAMS[name]
    captured = framejit.capture(function, *args)
    target = GpuTarget("hip", wave, resident=1024, has_blas=True, runs_loops=name == "loop")
    return captured.graph, place(captured.lowered("gpu"), target).graph, args


def assert_same_results(graph, launches, args, wave=32):
    want, got = ([x.copy() for x in args] for _ in range(2))
    want += graph(*want)
    got += LaunchInterpreter(wave).call(launches, got)
    for pair in zip(got, want, strict=True):
        np.testing.assert_array_equal(*pair, strict=True)


@pytest.mark.parametrize(("name", "wave"), [*((name, 32) for name in PROGRAMS), ("rows", 64)])
def test_launches_give_what_the_captured_graph_does(name, wave):
    graph, launches, args = placed(name, wave)
    assert any(isinstance(node, gpu_ops.OnDevice) for node in launches.walk())
    assert_same_results(graph, launches, args, wave)


def test_a_missing_barrier_shows_in_the_interpreter():
    graph, launches, args = placed("tiles")
    for region in regions_within(launches.body):
        region.nodes = [node for node in region.nodes if not isinstance(node, gpu_ops.Barrier)]
    with pytest.raises(AssertionError):
        assert_same_results(graph, launches, args)


def votes_and_a_call():
    """The signs of 32 numbers as one word, to which a stand-in for a library then adds 5."""

    def add(caller, address, amount):
        ctypes.c_uint32.from_address(address).value += amount

    b = KernelBuilder(ir.Graph(), GpuTarget("hip"))
    x, word = b.array_input(normal(32)), b.empty(np.uint32, [1])
    with b.teams("votes", 1, 32) as (_, team):
        b.write(word, 0, b.ballot((Items.of(b, x)[team.rank] > 0).value))
    b.vendor_call(add, [word], 1, [b.const(5)])
    b.exit(ir.Snapshot(0, [word]))
    return b.graph


def test_a_ballot_has_a_bit_for_each_lane():
    LaunchVerifier(graph := votes_and_a_call()).run()
    _, word = LaunchInterpreter(32).call(graph, [x := normal(32)])
    assert word == np.packbits(x > 0, bitorder="little").view(np.uint32) + 5


def test_every_op_has_its_rules_and_is_reached():
    ops = {op for op in Node.declared.values() if op.stages is Stage.LAUNCHES}
    ops = {op for op in ops if not issubclass(op, TensorOp)}  # See tiles/test_tensor_ops.py.
    by_hand = {type(node) for node in votes_and_a_call().walk()}
    assert ops - by_hand - {gpu_ops.Misalignment, gpu_ops.EitherArray} <= {
        type(node) for name in PROGRAMS for node in placed(name)[1].walk()
    }
    written = vars(cpp._FunctionWriter)["write"].dispatcher.registry
    for op in ops:
        in_kernel = issubclass(op, gpu_ops.InKernel)
        assert hasattr(_GpuThread if in_kernel else LaunchInterpreter, f"run_{op.op}")
        assert hasattr(LaunchVerifier, f"check_{op.op}") or op is gpu_ops.Barrier
        assert not in_kernel or op in ptx._KernelOps._rule_names
        assert not in_kernel or op in written or issubclass(op, gpu_ops.InLoopKernel)


HALF = Const(PY_FLOAT, 0.5)


def setting(**fields):
    return lambda node: [setattr(node, name, value) for name, value in fields.items()]


@pytest.mark.parametrize(
    ("name", "op", "spoil", "problem"),
    [
        ("tiles", gpu_ops.Barrier, setting(wav=True), "undeclared attributes"),
        ("tiles", gpu_ops.Barrier, lambda node: node.attrs.clear(), "missing attributes"),
        ("tiles", gpu_ops.Barrier, setting(wave="yes"), "`wave` is not"),
        ("tiles", gpu_ops.Barrier, lambda node: node.become(ir.PollDue), "no place in a kernel"),
        ("tiles", gpu_ops.Launch, setting(threads=1 << 20), "number of threads"),
        ("tiles", gpu_ops.Launch, setting(groups=HALF), "not a scalar of int64"),
        ("tiles", gpu_ops.Launch, lambda node: node.become(ir.Block).args.clear(), "outside a"),
        ("tiles", gpu_ops.KernelLoad, setting(offset=HALF), "not a scalar of int64"),
        ("tiles", gpu_ops.KernelLoad, setting(array=HALF), "not a root"),
        ("tiles", gpu_ops.KernelLoad, setting(offset=Value(PY_INT)), "not in scope"),
        ("tiles", gpu_ops.KernelLoad, lambda node: node.args.pop(), "number of operands"),
        ("vectors", gpu_ops.KernelStore, setting(values=[HALF] * 3), "power of two"),
        ("vectors", gpu_ops.KernelStore, setting(values=[HALF] * 4), "wider than a vector"),
        ("rows", gpu_ops.Shuffle, setting(value=HALF), "not a scalar of uint32"),
        ("scatter", gpu_ops.AtomicUpdate, setting(fn="ad"), "`fn` is not"),
        ("scatter", gpu_ops.AtomicUpdate, setting(value=HALF), "not a scalar of int32"),
        ("scatter", gpu_ops.CompareAndSwap, setting(expected=HALF), "not a scalar of uint32"),
        ("products", gpu_ops.Gemm, setting(depth=HALF), "not a scalar of int64"),
        ("products", gpu_ops.Gemm, setting(dtype="float32"), "`dtype` is not"),
    ],
)
def test_a_misspelt_or_ill_typed_op_is_refused(name, op, spoil, problem):
    launches = placed(name)[1]
    spoil(next(node for node in launches.walk() if isinstance(node, op)))
    with pytest.raises(InvalidGraph, match=problem):
        LaunchVerifier(launches).run()


def test_a_faulty_plan_never_reaches_an_emitter(monkeypatch):
    monkeypatch.setattr(
        "framejit.codegen_gpu.kernels.kernel_builder.KernelBuilder.barrier",
        lambda b: b.add(gpu_ops.Barrier(wav=True)),
    )
    with pytest.raises(InvalidGraph, match="undeclared attributes"):
        framejit.capture(*PROGRAMS["tiles"]).source("hip")
