"""Each kind of operation and of program, under each of NumPy's modes."""

import math
import random
import warnings

import numpy as np
import pytest

import framejit
from framejit.errors import CompileWarning
from framejit.runtime import watches
from tests.float_errors.observing import Log, assert_same_errors, recorded

N = 203
ONES, RAMP = np.ones(N), np.arange(N) - 100.0
BIG = np.where(RAMP == 3, 1e308, 1.0)
INTS = RAMP.astype(int)
MOST = np.int64(2**63 - 1)
STRICT = [{"all": "raise"}, {"action": "error"}, {"all": "call"}, {"all": "log"}]


@pytest.fixture(autouse=True)
def _afresh():
    framejit.reset()


def in_place(a, b):
    a += 1
    a /= b
    a -= 1


def overwritten(a):
    a[:] = np.log(a)
    a[1:] = np.sqrt(a[:-1] - 0.5)


def diverging(u, steps):
    for _ in range(steps):
        u[1:-1] += 1e40 * (u[2:] - 2 * u[1:-1] + u[:-2])
    return u.max()


def on_elements(a, out):
    for i in range(len(a)):
        out[i] += 1 / a[i]


def running_product(a):
    total = 1.0
    for x in a:
        total *= x * 1e10
    return total


def hashed(text):
    state = np.uint32(2166136261)
    for byte in text:
        state = (state ^ byte) * np.uint32(16777619)
    return state


def helper(x):
    return np.log(x)


def inlined(x):
    y = helper(x + 100)
    return y - helper(x * x + 1) * y


def twice(a, b):
    first = a / b
    second = a / b
    return first + second


def masked_write(a, b):
    wanted = b >= 0
    a[wanted] = a[wanted] / b[wanted]


def with_break(x):
    y = 1 / x
    print("between")
    return np.sqrt(y)


def before_an_index_error(a, k):
    y = 1 / a
    return y[int(a[k]) * 1000]


def before_numpy_is_called(x):
    return np.unique(1 / x)


def with_history(x, history):
    for k in range(40):
        history.append(1 / (x[k] + 80))


ERRING = {
    "divide": (lambda a, b: a / b, RAMP, RAMP[::-1] - 2),
    "log": (lambda a: np.log(a), RAMP),
    "absorbed": (lambda a: np.minimum(1 / a, 5.0) + 1 / (1 + np.exp(a * 9)), RAMP),
    "untaken side of where": (lambda a: np.where(a != 0, 1 / a, 0), RAMP),
    "power": (lambda a, b: (a**2, b**0.5, b**-1, b**-2.5), BIG, RAMP),
    "products": (lambda a, b: (a**3, b**1.5, abs(a) ** 2.5), BIG, RAMP),
    "float16": (lambda a: a * a, RAMP.astype("f2") * 9),
    "complex": (lambda a: (a + 1j) / a, RAMP),
    "cast to int": (lambda a: (a * 0 + (a == 1) * 1e30).astype("i4").sum() * 0, RAMP),
    "cast down": (lambda a: a.astype("f4"), BIG),
    "constant cast": (lambda a: a * 1e300, ONES.astype("f4")),
    "out is narrower": (lambda a, b: np.add(a, b, out=a), ONES.astype("f4"), BIG),
    "integers": (lambda a: (7 // a, 7 % a, divmod(9, a)), INTS),
    "scalar add": (lambda a: a + 1, MOST),
    "scalar of an array": (lambda a: a[0] * a[1], np.array([200, 2], "u1")),
    "scalar divide": (lambda a: a[3] / a[100], RAMP),
    "promoted scalar": (lambda a: 1.5 / a[100], INTS),
    "constants": (lambda a: a + np.float64(1) / 0, ONES),
    "folded arrays": (lambda a: (np.ones(2) / np.zeros(2))[0] + a, ONES),
    "sum": (lambda a: (a + a[::-1]).sum(), BIG),
    "sum along an axis": (lambda a: a.sum(1), np.array([[np.nan, 1], [np.inf, -np.inf]])),
    "cumprod": (lambda a: np.cumprod(a), RAMP + 101),
    "var": (lambda a: a.var(), np.array([1, np.inf, 2])),
    "matmul": (lambda a: a @ a, np.full((40, 40), 1e200)),
    "dot": (lambda a: (np.dot(a, a), np.linalg.norm(a)), BIG),
    "in place": (in_place, ONES, RAMP),
    "in place, overlapping": (in_place, *(lambda x: (x[1:], x[:-1]))(RAMP.copy())),
    "in place, strided": (in_place, np.ones(2 * N)[::-2], RAMP),
    "overwritten": (overwritten, RAMP + 100),
    "time loop": (diverging, np.sin(RAMP), 12),
    "loop over elements": (on_elements, RAMP, ONES),
    "union of scalars": (running_product, ONES),
    "hash": (hashed, np.frombuffer(b"a seed for a hash", "u1")),
    "inlined": (inlined, RAMP),
    "one value twice": (twice, ONES, RAMP),
    "masked write": (masked_write, ONES, RAMP),
    "before an IndexError": (before_an_index_error, RAMP, 3),
    "before NumPy is called": (before_numpy_is_called, RAMP),
    "appending": (with_history, RAMP, [0.0]),
    "drawing": (lambda rng: np.log(rng.normal(3, 1, 900)), np.random.default_rng(1)),
}


@pytest.mark.parametrize("name", ERRING)
def test_warnings_are_numpys(name):
    assert assert_same_errors(*ERRING[name])


@pytest.mark.parametrize("name", ERRING)
def test_errors_are_numpys_and_so_are_the_writes_before_them(name):
    assert type(assert_same_errors(*ERRING[name], all="raise")) is FloatingPointError


@pytest.mark.parametrize("modes", [*STRICT[1:], {"all": "warn"}, {"all": "ignore"}], ids=str)
@pytest.mark.parametrize("name", ["log", "in place", "time loop", "loop over elements"])
def test_other_modes(name, modes):
    assert_same_errors(*ERRING[name], **modes)


@pytest.mark.usefixtures("must_compile")
def test_printing(capfd):
    with np.errstate(all="print"):
        framejit.compile(helper)(RAMP)
        compiled = capfd.readouterr()
        helper(RAMP)
    assert "invalid value encountered in log" in compiled.err and compiled == capfd.readouterr()


@pytest.mark.parametrize("modes", [{"divide": "raise"}, {"invalid": "call"}, {"divide": "ignore"}])
def test_each_kind_has_its_own_mode(modes):
    assert assert_same_errors(lambda a: np.sqrt(a) + 1 / a, RAMP, **modes)


@pytest.mark.parametrize("mode", ["warn", "raise"])
def test_underflow(mode):
    assert assert_same_errors(lambda a: np.exp(a * 7.5 - 50), RAMP, under=mode)
    assert assert_same_errors(lambda a: a * 1e-320, ONES / 3, under=mode)
    assert not assert_same_errors(lambda a: a * 1e-320 - a * 0, ONES, under=mode)


def guarded(a, out):
    for i in range(len(a)):
        if a[i] > 0:
            out[i] = np.log(a[i]) + 1 / a[i]


def never_run(a, x, steps):
    for _ in range(steps):
        a += np.log(a - 5) + x / x
    return a + (x / x if a[0] < 0 else 1)


def selected(a):
    positive = a > 0
    a[positive] = np.log(a[positive])
    return (1 / a[a != 0]).sum()


def on_python_floats(a):
    huge = float(a[0]) * 1e308
    return a + math.exp(-huge * 10)


QUIET = {
    "NaNs pass": (lambda a: np.log(np.maximum(a * 2, 1)).sum(), np.where(RAMP, RAMP, np.nan)),
    "infinities pass": (lambda a: np.exp(a - 1).sum() + (a + a).sum(), ONES * -np.inf),
    "tails": (lambda a: np.log(a) / a + a**-2.5, RAMP + 101),
    "inner steps": (lambda a: np.tanh(a) + np.arctan(a * 0) + np.arcsinh(a), BIG),
    "untaken branch": (guarded, RAMP, ONES),
    "hoisted": (never_run, ONES, np.float64(0), 0),
    "selected": (selected, RAMP),
    "where=": (lambda a: np.divide(1, a, out=np.zeros(N), where=a != 0), RAMP),
    "Python floats": (on_python_floats, ONES),
    "arrays of ints wrap": (lambda a: a * MOST + MOST, INTS),
    "steps of our own": (lambda a: np.isclose(a, a), ONES * np.inf),
}


@pytest.mark.parametrize("modes", [{}, {"action": "error"}], ids=str)
@pytest.mark.parametrize("name", QUIET)
def test_nothing_is_made_up(name, modes):
    assert not assert_same_errors(*QUIET[name], **modes)
    assert framejit.stats().side_exits == 0 or name == "steps of our own"


@pytest.mark.parametrize("modes", STRICT, ids=str)
def test_strict_code_without_errors_never_leaves_the_graph(modes):
    assert not assert_same_errors(diverging, np.sin(RAMP), 3, **modes)
    assert framejit.stats().graphs == 1 and framejit.stats().side_exits == 0


def test_warnings_keep_their_order_around_a_break():
    assert len(assert_same_errors(with_break, RAMP, breaks=0)) == 2


def test_blocks_inside_the_function():
    def blocks(a, b):
        with np.errstate(all="ignore"):
            quiet = np.log(a)
            with np.errstate(divide="warn"):
                quiet = quiet + np.log(a * 2)
        with np.errstate(invalid="raise"):
            return quiet + np.sqrt(b)

    for modes in ({}, {"all": "ignore"}, {"all": "raise"}):
        assert assert_same_errors(blocks, RAMP, ONES, **modes) == [
            "divide by zero encountered in log"
        ]
        assert framejit.stats().side_exits == 0
    assert_same_errors(blocks, RAMP, RAMP)
    assert_same_errors(blocks, RAMP, ONES, action="error")


def test_a_block_with_a_handler_and_a_caught_error():
    def handled(a, log):
        with np.errstate(divide="call", call=log):
            a = 1 / a
        try:
            with np.errstate(invalid="raise"):
                return np.sqrt(a)
        except FloatingPointError:
            return a

    for x in (ONES, RAMP):
        assert_same_errors(handled, x, Log())


def test_one_function_follows_the_callers_state():
    compiled = framejit.compile(lambda x: 1.0 / x)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="divide by zero encountered in divide"):
            compiled(RAMP)
        with np.errstate(divide="raise"), pytest.raises(FloatingPointError):
            compiled(RAMP)
        with recorded("error"), pytest.raises(RuntimeWarning):
            compiled(RAMP)
        with recorded() as found, np.errstate(all="ignore"):
            compiled(RAMP)
        assert not found


@pytest.mark.usefixtures("must_compile")
def test_filters_by_module_and_the_default_of_once_per_line():
    compiled = framejit.compile(helper)
    with recorded("default") as found:
        compiled(RAMP + 100), compiled(RAMP + 100), compiled(RAMP)
    assert [text.split()[0] for _, text, _, _ in found] == ["divide", "invalid"]
    with recorded() as found:
        warnings.filterwarnings("ignore", "divide", module=r".*test_modes")
        compiled(RAMP)
    assert [text for _, text, _, _ in found] == ["invalid value encountered in log"]


def test_every_thread_reports():
    compiled, size = framejit.compile(lambda a: np.exp(a).max()), 400_000
    with framejit.config.patch(num_threads=4):
        for position in range(0, size, size // 16):
            a = np.zeros(size)
            a[position] = 1000
            with pytest.warns(RuntimeWarning, match="overflow encountered in exp"):
                compiled(a)


@pytest.mark.usefixtures("must_compile")
def test_global_generators_are_drawn_from_once():
    def draws(n):
        return np.log(np.random.randn(n) + 3) + np.sqrt(np.float64(random.gauss(0, 1)))

    results = []
    for function in (draws, framejit.compile(draws)):
        np.random.seed(1), random.seed(5)
        with recorded() as found:
            function(900)
        results.append((found, np.random.rand(), random.random()))
    assert results[0] == results[1] and len(results[0][0]) == 2


@pytest.mark.usefixtures("must_compile")
def test_results_have_the_same_bits_whether_or_not_anyone_listens():
    def total(a):
        return (np.minimum(1 / a, 7) * np.sin(a)).sum()

    compiled, a = framejit.compile(total), np.linspace(-3, 3, 100_001, dtype="f4")
    with recorded() as found:
        heard = [compiled(a) for _ in range(3)]
    with np.errstate(all="ignore"):
        assert heard == [compiled(a)] * 3 and len(found) == 3


def test_a_loop_that_always_warns_is_not_followed_to_its_end():
    def relax(a, steps):
        total = 0.0
        for step in range(steps):
            total += min(1 / a[step % 2], 3.0)
        return total

    with recorded() as found:
        assert framejit.compile(relax)(np.zeros(2), 10**7) == 3e7
    assert {text for _, text, _, _ in found} == {"divide by zero encountered in scalar divide"}
    assert len(found) <= 1001 and framejit.stats().side_exits == 0


@pytest.mark.parametrize(
    ("fn", "a", "text"),
    [
        (lambda a: np.multiply(a, 1e200, out=a), 1e200, "overflow encountered in multiply"),
        (
            lambda a: np.divide(a + 1, a - a + 0 * a, out=a),
            1,
            "divide by zero encountered in divide",
        ),
    ],
)
@pytest.mark.usefixtures("must_compile")
def test_an_argument_that_was_not_saved_still_gets_its_warning(monkeypatch, fn, a, text):
    monkeypatch.setattr(watches, "_MOST_SAVED_BYTES", 0)
    with recorded() as found:
        framejit.compile(fn)(np.full(N, a, float))
    assert [each[1] for each in found] == [text]


@pytest.mark.usefixtures("must_compile")
def test_an_argument_that_was_not_saved_gets_no_warning_for_the_nans_that_it_held(monkeypatch):
    monkeypatch.setattr(watches, "_MOST_SAVED_BYTES", 0)
    compiled = framejit.compile(lambda a: np.log(a, out=a))
    with recorded() as found:
        compiled(np.array([np.nan, np.inf, 9.0] * 20))
        assert compiled(np.array([0.0, 9.0, 9.0] * 20))[0] == -np.inf
    assert [each[1] for each in found] == ["divide by zero encountered in log"]


@pytest.mark.usefixtures("must_compile")
def test_only_the_first_call_looks_through_large_arguments_and_only_those_it_changes(monkeypatch):
    monkeypatch.setattr(watches, "_MOST_SAVED_BYTES", 0)
    monkeypatch.setattr(watches, "_MOST_SCANNED_BYTES", 0)
    scanned = []
    monkeypatch.setattr(watches, "are_finite", lambda items: scanned.append(items) or True)
    compiled, a = framejit.compile(lambda a, b: np.add(a, b, out=a)), np.ones(N)
    for _ in range(2):
        compiled(a, np.ones(N))
    assert [[item is a for item in items] for items in scanned] == [[True]]


def invert_positive(a):
    a[a > 0] = 1 / np.sqrt(a[a > 0])


@pytest.mark.parametrize(
    "fn",
    [
        invert_positive,
        lambda a: np.sum(np.log(a[a > 0])),
        lambda a: np.divide(1, a, out=np.zeros_like(a), where=a != 0),
    ],
)
@pytest.mark.usefixtures("must_compile")
def test_elements_that_a_mask_leaves_out_start_no_search(monkeypatch, fn):
    searches = []
    monkeypatch.setattr(watches._Keeper, "search", lambda *args: searches.append(args))
    framejit.compile(fn)(RAMP.copy())
    assert not searches


@pytest.mark.parametrize("fn", [lambda a: np.fft.fft(a), lambda a: np.linalg.det(a)])
def test_routines_that_run_natively_raise_too(fn):
    assert assert_same_errors(fn, np.eye(8) * 1.7e308 + np.eye(8, k=1) * 1e308, all="raise")


def test_a_limit_of_ours_does_not_fail_a_program_under_w_error():
    with recorded("error") as found, framejit.config.patch(compile_time_limit=0):
        assert not framejit.compile(helper)(ONES).any()
    assert [each[0] for each in found] == [CompileWarning]


def test_a_gradient_stays_compiled_and_silent():
    gradient = framejit.grad(lambda x: np.where(x > 0, np.log(x), 0).sum())
    with np.errstate(all="raise"):
        assert gradient(np.array([2.0, 0.0, -1.0])).tolist() == [0.5, 0, 0]


@pytest.mark.usefixtures("must_compile")
def test_an_exception_from_showing_a_warning_reaches_the_caller():
    def refuse(*details):
        raise KeyError("shown")

    with warnings.catch_warnings(), pytest.raises(KeyError, match="shown"):
        warnings.simplefilter("always")
        warnings.showwarning = refuse
        framejit.compile(helper)(RAMP)
