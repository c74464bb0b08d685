"""Runs one call on NumPy and through its row, and compares everything that a program can see."""

import random
import warnings
from dataclasses import dataclass

import numpy as np

from framejit.compiler.expansion import expand_abstract_ops
from framejit.frameeval.tiering.autotuning import gives_numpys_bits
from framejit.ir import OBJECT, Builder, ObjectType, Snapshot, Unsized, Unsupported, Value, verify
from framejit.ir.builder import memory_order
from framejit.ir.nesting import leaves, mapped
from framejit.ir.types import is_narrow_float, scalar_type_of
from framejit.ops import find_attribute, find_function, find_method
from framejit.ops.samples import sample_operands
from framejit.ops.table import Traced, call, public_name
from framejit.runtime.backends import runs_natively
from tests.comparison import assert_same, within

CAPTURED, RAISED, LEFT = "captured", "raised", "left"
UNINITIALISED = (np.empty, np.empty_like)
# NumPy returns views into a larger array of its own, where ours are separate and gapless.
WITH_GAPS = (np.nonzero, np.ndarray.nonzero, np.argwhere, np.unravel_index, np.histogram2d)
WITH_GAPS += (np.linalg.eig, np.linalg.eigvals)
SPECIALS = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0]


@dataclass(frozen=True)
class Variant:
    dtype: object = "f8"
    shape: tuple = (2, 3, 5)
    layout: str = "C"  # or "F", or "strided"
    sizes: str = "static"  # or "symbolic", or "unbacked"
    specials: bool = False
    seed: int = 0

    def operands(self):
        found = sample_operands(self.dtype, self.shape, self.seed)
        if self.seed:
            found |= {"k": 1 + self.seed % 3, "x": 0.3 * self.seed, "flag": self.seed % 2 == 0}
        for name in ("t", "m", "n", "v", "w", "square", "mask"):
            x = found[name]
            if self.specials and x.dtype.kind in "fc" and name != "square":
                picks = np.random.default_rng([self.seed, ord(name[0])]).integers(0, 14, x.shape)
                for number, special in enumerate(SPECIALS):
                    x[picks == number] = special
            if self.layout == "F":
                found[name] = np.asfortranarray(x)
            elif self.layout == "strided":
                spaced = np.zeros([2 * size for size in x.shape], x.dtype)
                found[name] = spaced[(slice(None, None, -2),) * x.ndim]
                found[name][...] = x
        return found


def is_member(function):
    return hasattr(function, "__objclass__")


def evaluate(arguments, names, length=len):
    scope = {"np": np, "len": length, "gather": lambda *args, **kwargs: (args, kwargs)}
    return eval(f"gather({arguments})", scope | names)


def traced_input(b, example, name, sizes):
    scalar = scalar_type_of(example)
    if scalar is None and not isinstance(example, np.ndarray):
        return b.input(ObjectType(type(example)), name)
    if sizes == "unbacked":
        type_ = scalar or Unsized(example.dtype, [None] * example.ndim, memory_order(example))
        return b.unbox(b.input(OBJECT, name), type_)
    if scalar is not None:
        return b.input(scalar, name, example)
    return b.array_input(example, name, range(example.ndim) if sizes == "symbolic" else ())


def capture(function, arguments, operands, sizes):
    """The graph of a call, and its result with the graph's values in it."""
    b = Builder()
    b.specialize_small = sizes == "static"
    b.take_snapshot = lambda: Snapshot(1, [])
    names = {name: Traced(b, traced_input(b, x, name, sizes)) for name, x in operands.items()}
    args, kwargs = evaluate(arguments, names, lambda x: call(b, len, x))
    b.begin_operation()
    row = find_function(function)
    if is_member(function):
        find = find_method if callable(function) else find_attribute
        receiver = args[0].value if isinstance(args[0], Traced) else args[0]
        row = find(receiver, function.__name__)
    if row is None:
        raise Unsupported("unsupported-numpy-call", "no row")
    result = row(b, *args, **kwargs)
    b.exit(Snapshot(0, [item for item in leaves(result) if isinstance(item, Value)]))
    verify(b.graph)
    return b.graph, result


def to_rounding(want, got):
    bits = 8 * want.itemsize // (2 if want.dtype.kind == "c" else 1)
    tolerance = {64: 1e-12, 32: 2e-5, 16: 2e-2}[bits]
    scale = np.abs(want[np.isfinite(want)]).max(initial=0)
    return within(tolerance, tolerance * min(float(scale), 100))(want, got)


def sharing(result, operands):
    arrays = [x for x in leaves(result) if isinstance(x, np.ndarray) and x.size]
    given = [x for x in operands.values() if isinstance(x, np.ndarray)]
    return [(x is y, np.shares_memory(x, y)) for x in arrays for y in given]


def seed_global_streams():
    np.random.seed(5)
    random.seed(5)


def run_numpy(function, arguments, operands):
    seed_global_streams()
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("error")
        try:
            args, kwargs = evaluate(arguments, operands)
            if not is_member(function):
                return function(*args, **kwargs)
            member = getattr(args[0], function.__name__)
            return member(*args[1:], **kwargs) if callable(function) else member
        except Exception as error:
            return error


def used_operands(arguments, variant):
    used = compile(f"f({arguments})", "<sample>", "eval").co_names
    return {name: x for name, x in variant.operands().items() if name in used}


def filled(result, outcome):
    values = iter(outcome[1:])
    return mapped(lambda item: next(values) if isinstance(item, Value) else item, result)


def runner(function, arguments, examples, sizes="unbacked"):
    """The call as a function of the named operands. It gives LEFT where CPython would take over."""
    graph, result = capture(function, arguments, examples, sizes)
    expand_abstract_ops(graph, "cpu")

    def run(*operands):
        outcome = graph(*operands)
        return LEFT if outcome is None or outcome[0] else filled(result, outcome)

    run.graph = graph
    return run


def check_call(
    function,
    arguments,
    variant,
    later=(),
    compile_graph=lambda graph: graph,
    replaces=runs_natively,
):
    """Compare one call, and then its graph on the `later` variants. Says how the first went.

    `replaces` tells whether the back end has arithmetic of its own for an extern.
    """
    try:
        return _compare(function, arguments, variant, later, compile_graph, replaces)
    except Exception as error:
        error.add_note(f"in {function}({arguments}) with {variant}")
        raise


def _compare(function, arguments, variant, later, compile_graph, replaces):
    def operands_of(each):
        return used_operands(arguments, each)

    try:
        graph, result = capture(function, arguments, operands_of(variant), variant.sizes)
    except Unsupported as refusal:
        failed = isinstance(run_numpy(function, arguments, operands_of(variant)), Exception)
        return RAISED if failed else f"{LEFT}: {refusal}"
    is_exact = gives_numpys_bits(graph, replaces) and function not in UNINITIALISED
    run = compile_graph(graph)
    outcomes = []
    for each in (variant, *later):
        plain, given = operands_of(each), operands_of(each)
        want = run_numpy(function, arguments, plain)
        seed_global_streams()
        with warnings.catch_warnings(), np.errstate(all="ignore"):
            warnings.simplefilter("error")
            outcome = run(*given.values())
        assert outcome is not None or each is not variant, "a guard fails on the first call"
        if outcome is None or outcome[0] != 0:
            if outcome is None or len(outcome) == 1:
                assert_same(operands_of(each), given, "operands")
            outcomes.append(RAISED if isinstance(want, Exception) else f"{LEFT}: at run time")
            continue
        assert not isinstance(want, Exception), f"NumPy raises {want!r}"
        got = filled(result, outcome)
        layout = function not in WITH_GAPS and not (function is np.where and type(want) is tuple)
        layout &= public_name(function) != "scipy.linalg.lstsq"  # which has gaps too
        # A graph has one order of axes, also for data that makes an axis too short to have one.
        layout &= each.sizes != "unbacked" or min(each.shape) > 1
        values = function not in UNINITIALISED
        assert_same(want, got, "result", agree=to_rounding, strides=layout, values=values)
        for pair in zip(leaves(got), leaves(want), strict=True) if is_exact else ():
            if isinstance(pair[1], np.ndarray | np.generic) and not is_narrow_float(pair[1].dtype):
                np.testing.assert_array_equal(*pair, "it may be called either way")
        assert_same(plain, given, "operands", agree=to_rounding)
        assert sharing(got, given) == sharing(want, plain), "aliasing differs"
        outcomes.append(CAPTURED)
    return outcomes[0]
