"""What the emitted code looks like, for this machine and for others."""

import re

import numpy as np
import pytest

import framejit
from framejit.codegen_cpp import assembly, compile_graph, llvm_source
from framejit.compiler.pipeline import lower
from framejit.ir import Builder, Snapshot
from framejit.llvm import toolchain
from framejit.llvm.targets import Target, named_target
from tests.codegen_cpp.llvm.test_lanes import RandomBody
from tests.codegen_cpp.nests import Nest

VECTOR_FMA = {
    "x86_64-unknown-linux-gnu:x86-64-v3": r"vfmadd\d+ps\s.*ymm",
    "x86_64-unknown-linux-gnu:x86-64-v4": r"vfmadd\d+ps\s.*zmm",
    "aarch64-unknown-linux-gnu": r"fmla\s+v\d+\.4s",
}


def softmax():
    b = Builder()
    x = b.array_input(np.ones((300, 500), np.float32), dynamic=(0, 1))

    def across_rows(fn, y):
        return b.permute(b.reduce(fn, y, [1]), [0, None], x.shape)

    shifted = b.map("exp", [b.map("subtract", [x, across_rows("maximum", x)], "f4")], "f4")
    b.exit(Snapshot(0, [b.map("divide", [shifted, across_rows("add", shifted)], "f4")]))
    return lower(b.graph)


@pytest.mark.parametrize("target", VECTOR_FMA)
def test_softmax_is_vector_code_with_no_call_to_libm(target):
    text = assembly(softmax(), target)
    assert re.search(VECTOR_FMA[target], text)
    defined = set(re.findall(r"^([\w.]+):", text, re.MULTILINE))
    called = set(re.findall(r"^\s+(?:callq|bl)\s+\*?([\w.]+)", text, re.MULTILINE))
    assert called and all(name.startswith("fj_") for name in called - defined)


@pytest.mark.parametrize("target", VECTOR_FMA)
def test_masked_control_flow_compiles_for(target):
    for seed in range(4):
        assert "framejit_graph:" in assembly(RandomBody(seed).build(), target)


@pytest.mark.parametrize(("cpu", "gathers"), [("icelake-server", False), ("sapphirerapids", True)])
def test_a_cpu_whose_gathers_are_slow_gets_none(cpu, gathers):
    level = named_target("x86_64-unknown-linux-gnu:x86-64-v4")
    graph = framejit.capture(lambda x, k: np.exp(x[k]), np.ones(999), np.arange(999)).lowered()
    source = llvm_source(graph, f"{level.triple}:{level.cpu}")
    target = Target(level.triple, cpu, level.features).tuned()
    assert ("vgather" in toolchain.assembly(source, target)) == gathers


def test_products_are_fused_with_sums_only_under_fastmath():
    b = Nest(1.0, 2.0, 3.0)
    x, y, z = b.args
    graph = b.done(b.fn("add", b.fn("multiply", x, y), z))
    target = "x86_64-unknown-linux-gnu:x86-64-v3"
    assert "vfmadd" not in assembly(graph, target)
    assert "vfmadd" in assembly(graph, target, fastmath=True)


def test_equal_kernels_are_compiled_once():
    b = Nest(np.ones(9000), np.ones(9000))
    for x in b.args:
        b.forall(9000, lambda i, x=x: b.set(x, i, b.fn("add", b.at(x, i), 1)))
    assert len(re.findall(r"^define .*kernel", llvm_source(b.done()), re.MULTILINE)) == 1


def test_the_observer_sees_both_texts():
    seen = {}
    compile_graph(Nest().done(), observe=seen.__setitem__)
    assert "define" in seen["llvm"] and "framejit_graph:" in seen["asm"]
