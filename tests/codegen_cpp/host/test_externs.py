"""Externs, called through Python or run natively, do what their functions do."""

import ctypes
import ctypes.util
import operator

import numpy as np
import pytest

import framejit
from framejit import ops
from framejit.codegen_cpp import compile_graph
from framejit.codegen_cpp.host import natives
from framejit.compiler.pipeline import lower
from framejit.ir import OBJECT, PY_FLOAT, PY_INT, Operand, Routine, Snapshot, Unsized, routines
from framejit.ir.native import NativeFunction
from tests.codegen_cpp.nests import Nest, sample
from tests.comparison import assert_same
from tests.support import assert_matches_numpy

X, Y = Operand(0), Operand(1)


def test_templates_are_filled_in():
    def function(first, nested, *, keyword):
        return [first, nested, keyword]

    routine = Routine("f", function, (Y, [(X, 3), slice(X, None)]), {"keyword": {"k": Y}})
    b = Nest(2, 1.5)
    result = b.compiled(*b.extern(routine, b.args, [OBJECT]))(2, 1.5)
    assert result == (0, routine(2, 1.5))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: 1 / 0,
        lambda x: x.astype("f4"),
        lambda x: x[:2].copy(),
        lambda x: x.T.copy().T,
        list,
    ],
)
@pytest.mark.parametrize("rows", [3, None])
def test_a_pure_routine_leaves_if_it_raises_or_surprises(function, rows):
    x = np.ones((3, 4))
    b = Nest(x)
    results = b.extern(Routine("f", function, (X,)), b.args, [Unsized("f8", [rows, 4])])
    b.check_against_interpreter(*results)


def test_sizes_from_python_are_measured():
    b = Nest(np.arange(5.0), dynamic=True)
    routine = Routine("f", lambda x: (np.unique(x), len(x)), (X,))
    unique, length = b.extern(routine, b.args, [Unsized("f8", [None]), PY_INT])
    inputs = [(sample("f8", count),) for count in (2, 30)]
    b.check_against_interpreter(unique, length, b.size_value(unique.shape[0]), inputs=inputs)


def test_an_impure_routine_runs_once_and_hands_over_its_exception():
    calls = []

    def function(x):
        calls.append(x)
        raise KeyError(x)

    b = Nest(7)
    b.extern(Routine("f", function, (X,), pure=False), b.args, [], Snapshot(3, b.args))
    number, value, error = b.compiled()(7)
    assert (number, value, calls) == (3, 7, [7]) and type(error) is KeyError and error.__traceback__


def test_lists():
    b = Nest([], 0)
    items = b.args[0]
    array = b.empty("f8", [2])
    for item in (b.const(2.5), array):
        b.extern(
            routines.Append("list.append", list.append, (X, Y), container=list), [items, item], []
        )
    (length,) = b.extern(
        routines.Length("list.len", len, (X,), container=list, pure=True), [items], [PY_INT]
    )
    (item,) = b.extern(
        routines.GetItem("list.getitem", operator.getitem, (X, Y), container=list, pure=True),
        b.args,
        [OBJECT],
    )
    function = b.compiled(length, b.unbox(item, PY_FLOAT), array)
    *result, array = function(grown := [1.0], 1)
    assert result == [0, 3, 2.5] and grown[2] is array
    assert function([], 2) == function([], 1) == (1,)


def test_a_c_function_is_called_directly():
    libm = ctypes.CDLL(ctypes.util.find_library("m") or "ucrtbase")
    double = np.dtype("f8")
    frexp = NativeFunction(ctypes.cast(libm.frexp, ctypes.c_void_p).value, (double, None), double)
    b = Nest(np.float64(48), np.zeros(1, np.int32))
    b.check_against_interpreter(
        *b.extern(frexp.routine("frexp", writes=(1,)), b.args, [b.args[0].type])
    )


def compiled_call(function, *examples, native=True, **keywords):
    """One NumPy call as the op table captures it. Its Python function must not be needed."""
    b = Nest(*examples)
    for value, example in zip(b.args, examples, strict=True):
        if isinstance(example, np.random.Generator | np.random.RandomState):
            value.type = type(OBJECT)(type(example))
    row = (
        ops.find_method(b.args[0], function)
        if isinstance(function, str)
        else ops.find_function(function)
    )
    graph = lower(b.done(row(b, *b.args, **keywords)))
    externs = [node for node in graph.walk() if node.op == "extern"]
    assert externs and all(map(natives.native_for, externs))
    with pytest.MonkeyPatch.context() as patch:
        if native:
            patch.setattr(natives, "callable_for", lambda *_: None)
        return compile_graph(graph)


def random(dtype, shape):
    rng = np.random.default_rng(0)
    x = rng.normal(size=shape)
    return (x + 1j * rng.normal(size=shape) if np.dtype(dtype).kind == "c" else x).astype(dtype)


def assert_close(got, want, epsilons):
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    error = np.linalg.norm(np.ravel(got - want))
    assert error <= epsilons * np.finfo(want.dtype).eps * np.linalg.norm(np.ravel(want))


@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((2,), {}),
        ((2048,), {"norm": "ortho"}),
        ((7, 720), {}),
        ((45, 6), {"axis": 0, "norm": "forward"}),
        ((3, 20, 5), {"axis": 1, "n": 32}),
        ((2, 100), {"n": 75}),
        ((5, 90), {"n": 30}),
        ((3, 64), {}),
        ((96, 3), {"axis": 0}),
        ((300, 77), {"n": 77}),
        ((3, 14), {"n": 22}),
    ],
)
def test_fourier_transforms(name, shape, options, threads):
    threads(2)
    function, is_smooth = getattr(np.fft, name), options.get("n") not in (77, 22)
    if name == "irfft":
        options = {"n": shape[options.get("axis", -1)]} | options
    for dtype in {"rfft": "df", "irfft": "DF"}.get(name, "DF" + "d" * is_smooth):
        x = random(dtype, shape)[::-1]
        assert_close(compiled_call(function, x, **options)(x)[1], function(x, **options), 4)


@pytest.mark.parametrize("dtype", ["f8", "c16"])
@pytest.mark.parametrize("shape", [(7, 7), (40, 23, 23), (2, 3, 9, 9), (60, 60)])
def test_linear_algebra(dtype, shape, threads):
    threads(2)
    a = random(dtype, shape) + np.roll(np.eye(shape[-1]), 1, 0) * shape[-1]
    vector, columns = random(dtype, 2 * shape[-1])[::2], random(dtype, (*shape[:-1], 5))
    cases = [("solve", a, vector), ("solve", a.mT, columns), ("inv", a), ("det", a)]
    for name, *operands in [*cases, ("cholesky", a @ a.conj().mT)]:
        function = getattr(np.linalg, name)
        assert_close(compiled_call(function, *operands)(*operands)[1], function(*operands), 20)


@pytest.mark.parametrize("order", [8, 60])
def test_a_singular_matrix_is_left_to_numpy(order):
    a = np.ones((order, order))
    assert compiled_call(np.linalg.inv, a, native=False)(a) == (1,)


def test_a_third_party_ufunc(threads):
    special = pytest.importorskip("scipy.special")
    threads(2)
    order, x = np.arange(3.0)[:, None], random("f8", 4000)[::2]
    assert_same(special.jv(order, x), compiled_call(special.jv, order, x)(order, x)[1])
    assert_same(special.j0(x[0]), compiled_call(special.j0, x[0])(x[0])[1])


DRAWS = [
    ("random", (), {}),
    ("random", (), {"dtype": np.float32}),
    ("standard_normal", (), {}),
    ("standard_normal", (), {"dtype": np.float32}),
    ("standard_exponential", (), {}),
    ("standard_cauchy", (), {}),
    ("uniform", (-1, 2.5), {}),
    ("integers", (7,), {}),
    ("integers", (-5, 2**40), {}),
    *((name, (1.5, 2), {}) for name in ("normal", "lognormal", "laplace", "logistic", "gumbel")),
    *((name, (1.5, 2), {}) for name in ("gamma", "beta", "wald")),
    *((name, (2.5,), {}) for name in ("poisson", "exponential", "rayleigh", "standard_gamma")),
    *((name, (2.5,), {}) for name in ("standard_t", "chisquare", "weibull")),
]


@pytest.mark.parametrize(("name", "parameters", "options"), DRAWS)
@pytest.mark.parametrize("size", [None, (3, 9000)])
def test_draws_keep_the_exact_stream(name, parameters, options, size, threads):
    threads(2)
    size = 1 if options and size is None else size
    function = compiled_call(name, np.random.default_rng(), *parameters, size=size, **options)
    for source in (np.random.PCG64, np.random.SFC64):
        ours, theirs = (np.random.Generator(source(5)) for _ in range(2))
        for _ in range(3):
            want = getattr(theirs, name)(*parameters, size=size, **options)
            assert_same(want, function(ours, *parameters)[1])
        assert str(ours.bit_generator.state) == str(theirs.bit_generator.state)


@pytest.mark.parametrize("size", [8191, 8192, 9001, 300_000])
def test_normal_values_that_threads_share_keep_the_stream(size, threads):
    """About one round in a hundred has a segment whose start was guessed wrong."""
    threads(3)
    function = compiled_call("normal", np.random.default_rng(), 1.5, 2.0, size=size)
    ours, theirs = np.random.default_rng(size), np.random.default_rng(size)
    for _ in range(4_000_000 // size):
        assert np.array_equal(function(ours, 1.5, 2.0)[1], theirs.normal(1.5, 2.0, size))
        assert ours.integers(9, dtype="i4") == theirs.integers(9, dtype="i4")  # half a word
    assert ours.bit_generator.state == theirs.bit_generator.state


def test_the_default_generator_takes_the_fast_path():
    assert natives.learn_default_generator()


@pytest.mark.parametrize(
    ("name", "parameters"), [("random", ()), ("uniform", (1, 3)), ("randint", (9,))]
)
def test_draws_from_the_global_state(name, parameters):
    function = compiled_call(getattr(np.random, name), *parameters, size=5)
    np.random.seed(1)
    got = function(*parameters)[1], np.random.random()
    np.random.seed(1)
    assert_same((getattr(np.random, name)(*parameters, size=5), np.random.random()), got)


def test_a_bad_parameter_gets_numpys_error_and_frees_the_generator():
    rng = np.random.default_rng(0)
    function = compiled_call("normal", rng, 0.0, 1.0, native=False)
    assert function(rng, 0.0, 1.0)[0] == 0
    assert "scale < 0" in str(function(rng, 0.0, -1.0)[-1])
    assert "unlocked" in repr(rng.bit_generator.lock)


def shuffle_through_a_list(items, count):
    for i in range(count):
        items.append(items[i] + items[-1])
        items[i] = items[i // 2]
        if i % 3 == 0:
            items.pop()
        elif i % 7 == 0:
            items.pop(0)
    return np.array(items)


@pytest.mark.parametrize("kind", [int, float, complex, np.float32, np.uint64, np.complex64])
def test_lists_of_numbers(kind):
    items = [kind(k) for k in range(40)]
    assert_matches_numpy(shuffle_through_a_list, items, 30)


@pytest.mark.parametrize("odd_one", [2**70, 1.5, True, np.int8(3)])
@pytest.mark.usefixtures("must_compile")
def test_an_item_of_another_type_is_noticed(odd_one):
    def total(items):
        result = 0
        for item in items:
            result += item
        return result, np.array(items).tolist()

    function, items = framejit.compile(total), [1] * 50
    assert function(items) == total(items)
    items[30] = odd_one
    assert_same(total(items), function(items))


def test_draws_in_a_loop_keep_the_exact_stream():
    def walk(rng, other, count):
        x = 0.0
        for _ in range(count):
            x += rng.random() * rng.normal(1.0, 2.0) + rng.integers(9) + rng.uniform(-1, 2)
            x = x / 4 + rng.poisson(3.0) * other.exponential() - rng.standard_normal()
        return x, rng.random(3), other.random(3)

    assert_matches_numpy(
        walk, np.random.default_rng(1), np.random.Generator(np.random.SFC64(2)), 3000
    )


def test_tuples_are_built_natively():
    b = Nest(2, np.ones(3))
    routine = routines.NewTuple("object.new", lambda *items: items, (Y, X, Y))
    (result,) = b.extern(routine, b.args, [OBJECT])
    assert natives.native_for(result.node).name == "tuple"
    first, number, last = b.compiled(result)(2, x := np.ones(3))[1]
    assert first is last is x and number == 2


def test_a_routine_takes_only_the_attributes_that_its_class_declares():
    with pytest.raises(TypeError, match="Sort declares no `gives_index`"):
        routines.Sort("numpy.argsort", np.argsort, (X,), gives_index=True)


def test_a_name_alone_chooses_no_lowering():
    b = Nest(np.ones(9))
    routine = Routine("numpy.sort", np.sort, (X,), {"axis": 0, "kind": None})
    assert natives.native_for(b.extern(routine, b.args, [b.args[0].type])[0].node) is None
