"""Building lowered graphs by hand, and comparing their machine code with the interpreter."""

import copy
import ctypes
import mmap
import sys

import numpy as np

from framejit import ir
from framejit.codegen_cpp import compile_graph
from framejit.ir import PY_BOOL, Builder, Region, ScalarType, Snapshot, Value, size_of, verify
from framejit.ir.functions import COMPARISONS, identity_of
from framejit.ir.types import OBJECT, scalar_type_of
from tests.comparison import assert_same


class Nest(Builder):
    def __init__(self, *examples, dynamic=False):
        super().__init__()
        self.examples = examples
        self.args = [
            self.array_input(x, dynamic=range(x.ndim * dynamic))
            if isinstance(x, np.ndarray)
            else self.input(scalar_type_of(x) or OBJECT)
            for x in examples
        ]

    def fn(self, name, *args, dtype=None):
        """A scalar function. Plain numbers take the dtype of the last value among the operands."""
        model = [arg for arg in args if isinstance(arg, Value)][-1]
        values = [a if isinstance(a, Value) else self.const(a, model.type) for a in args]
        type_ = model.type if dtype is None else ScalarType(np.dtype(dtype))
        return self.scalar(name, values, PY_BOOL if name in COMPARISONS else type_)

    def at(self, x, offset):
        return self.emit(ir.LoadAt, [x, self.size_value(offset)], ScalarType(x.dtype))

    def set(self, x, offset, value):
        self.add(ir.StoreAt([x, self.size_value(offset), value]))

    def forall(self, count, body, reductions=(), vector=True, parallel=False, work=16):
        """`body` maps the index, as a size, to the terms. Each reduction is a (fn, dtype)."""
        types = [ScalarType(np.dtype(dtype)) for _, dtype in reductions]
        names = tuple(fn for fn, _ in reductions)
        inits = [self.const(identity_of(f, t.dtype), t) for f, t in zip(names, types, strict=True)]
        region = Region([self.loop_index(count)])
        attrs = {"reductions": names, "parallel": parallel, "vector": vector}
        args = [self.size_value(count), self.const(work), *inits]
        node = self.innermost = ir.Forall(args, list(map(Value, types)), regions=[region], **attrs)
        with self.inside(self.new_scope(region, repeats=True)):
            terms = body(size_of(region.params[0]))
            if not self.terminated:
                self.jump(ir.Continue, node, terms or ())
        return self.add(node).results

    def done(self, *values):
        self.exit(Snapshot(0, list(values)))
        verify(self.graph)
        return self.graph

    def compiled(self, *values):
        return compile_graph(self.done(*values))

    def check_against_interpreter(self, *values, inputs=()):
        assert_matches_interpreter(self.done(*values), inputs or [self.examples])


def assert_matches_interpreter(graph, inputs):
    function = compile_graph(graph)
    for arguments in inputs:
        ours, theirs = copy.deepcopy(arguments), copy.deepcopy(arguments)
        assert_same(graph(*theirs), function(*ours), "result")
        assert_same(theirs, ours, "args")


def sample(dtype, count, seed=0):
    """Whole numbers, so that sums in any order agree exactly."""
    rng, dtype = np.random.default_rng(seed), np.dtype(dtype)
    numbers = rng.integers(0 if dtype.kind in "bu" else -9, 2 if dtype.kind == "b" else 10, count)
    if dtype.kind == "c":
        numbers = numbers + 1j * rng.integers(-9, 10, count)
    return numbers.astype(dtype)


def fenced_pages(count):
    """Bytes between two pages that cannot be read."""
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, (count + 2) * page), np.uint8)
    for fence in (memory, memory[-page:]):
        start = ctypes.c_void_p(fence.ctypes.data)
        if sys.platform == "win32":
            assert ctypes.windll.kernel32.VirtualProtect(start, page, 1, (ctypes.c_uint32 * 1)())
        else:
            assert ctypes.CDLL(None).mprotect(start, page, 0) == 0
    return memory[page:-page]
