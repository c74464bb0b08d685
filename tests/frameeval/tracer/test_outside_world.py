"""Guards, side effects, breaks and limits: what the tracer promises about the caller's objects."""

import collections
import contextlib
import dataclasses
import gc
import io
import json
import logging
import types
import weakref

import numpy as np
import pytest

import framejit
from framejit import logs
from framejit.break_reasons import REASONS
from framejit.frameeval import tracer
from framejit.frameeval.tracer import limits
from tests.comparison import assert_same
from tests.support import ANY, assert_matches_numpy, copy_arguments

X = np.linspace(0.5, 4.0, 8)


def opaque(value):
    return json.loads(json.dumps(value))


def graphs_after(function, *calls):
    """Make each call plainly and compiled, and return how many graphs that took."""
    framejit.reset()
    compiled = framejit.compile(function, backend="eager")
    for args in calls:
        plain, own = copy_arguments(args), copy_arguments(args)
        assert_same((function(*plain), plain), (compiled(*own), own))
    return framejit.stats().graphs


def reasons_of(function, *args):
    with logs.recording("graph_breaks") as messages:
        assert_matches_numpy(function, *args, graphs=ANY, breaks=ANY, backend="eager")
    found = {text.partition("[")[2].partition("]")[0] for _, text in messages}
    assert found <= set(REASONS)
    return found


@dataclasses.dataclass
class Model:
    weight: np.ndarray
    rate: float
    steps: int = 0

    def step(self, x):
        self.steps += 1
        self.weight -= self.rate * x
        return self.weight.sum()


def test_scalars_instances_and_closures_do_not_recompile():
    def scaler(k):
        return lambda v: v * k

    def run(model, scale, unused, log, n):
        log.append(unused)
        return scale(model.step(X)) + n

    unused = "a", None, 3.5, X
    calls = [(Model(X + k, 0.1 * k, k), scaler(k + 0.5), unused[k], [0] * k, k) for k in range(4)]
    assert graphs_after(run, *calls) == 1


def test_a_branch_on_an_int_is_guarded_until_it_flips():
    def run(x, mode):
        return x * 2 if mode > 2 else x + 1

    assert graphs_after(run, (X, 3), (X, 4)) == 1
    assert graphs_after(run, *[(X, mode) for mode in range(6)]) == 2


def test_sizes_become_symbolic_once():
    assert graphs_after(lambda x: x[1:] * len(x), *[(np.ones(n),) for n in range(20, 40)]) == 2


def test_a_list_that_grows_between_calls_settles():
    def run(history, x):
        return x * history[-1] + len(history)

    assert graphs_after(run, *[([0.5 * k for k in range(n)], X) for n in range(1, 20)]) <= 3


@pytest.mark.parametrize("make", [list, dict, types.SimpleNamespace])
def test_objects_that_start_to_alias(make):
    def run(a, b, x):
        if make is list:
            a.append(1.0)
            return x * len(b)
        if make is dict:
            a["k"] = 2.0
            return x * b.get("k", 5.0)
        a.k = 2.0
        return x * getattr(b, "k", 5.0)

    shared = make()
    assert graphs_after(run, (make(), make(), X), (shared, shared, X), (make(), make(), X)) == 2


def test_writes_keep_their_order_and_identity():
    def run(table, items, model, x):
        made = [x * 2]
        table["z"], table["a"] = made, made
        del table["old"]
        items[0], items[1] = items[1], items[0]
        model.extra = table
        if x[0] > 0:
            table["sometimes"] = x[1]
        del model.rate
        made.append(model.steps)
        return made

    args = {"old": 1, "a": 2}, [X, "b"], Model(X, 0.5), X
    assert_matches_numpy(run, *args, backend="eager")
    table = {"old": 1}
    assert framejit.compile(run)(table, [1, 2], Model(X, 0.5), X) is table["a"] is table["z"]


def test_a_write_that_did_not_happen_leaves_no_trace():
    class Tally:
        hits = 0

    def run(tally, space, x):
        if x[0] > 0:
            tally.hits += 1
            space.label = "positive"
        return x * 2

    spaces = [types.SimpleNamespace(label=None), types.SimpleNamespace()]
    graphs_after(run, *[(Tally(), space, x) for space in spaces for x in (X, -X)])


def test_a_message_that_is_not_logged_is_no_break(caplog):
    logger = logging.getLogger("solver")

    def run(x, n):
        for step in range(n):
            x = x * 0.5
            logger.debug("step %d", step)
        return x

    framejit.reset()
    compiled = framejit.compile(run)
    compiled(X, 3)
    assert framejit.stats().graph_breaks == 0
    with caplog.at_level("DEBUG", "solver"):
        assert_same(compiled(X, 2), X / 4)
    assert caplog.messages == ["step 0", "step 1"]


def test_print_follows_a_redirection_made_in_the_function():
    def run(x):
        with contextlib.redirect_stdout(io.StringIO()) as stream:
            print((x * 2).sum())
        return stream.getvalue()

    assert_matches_numpy(run, X, graphs=ANY, breaks=ANY)


@pytest.mark.usefixtures("must_compile")
def test_cycles_are_rebuilt():
    def run(x):
        def countdown(k):
            return x * 2 if k == 0 else countdown(k - 1)

        node = types.SimpleNamespace(value=x + 1)
        node.itself, ring = node, [x * 3]
        ring.append(ring)
        return node, ring, countdown

    node, ring, countdown = framejit.compile(run)(X)
    assert node.itself is node and ring[1] is ring
    assert_same((X + 1, X * 3, X * 2), (node.value, ring[0], countdown(3)))


@pytest.mark.usefixtures("must_compile")
def test_tracing_runs_none_of_the_users_code():
    calls = []

    class Nosy:
        def __getattribute__(self, name):
            calls.append(name)
            return 2.0

        def __hash__(self):
            calls.append("hash")
            return 1

        def __repr__(self):
            calls.append("repr")
            return "nosy"

    def run(x, nosy):
        return x * nosy.gain, f"{nosy!r}", {nosy: 1}[nosy], isinstance(nosy, str)

    run(X, Nosy())
    expected, calls[:] = calls[:], []
    framejit.compile(run)(X, Nosy())
    assert calls == expected


@pytest.mark.usefixtures("must_compile")
def test_nothing_keeps_arguments_alive_even_until_a_collection():
    def run(model, x, n):
        for _ in range(n):
            opaque(model.step(x))

    gc.disable()
    try:
        model, x = Model(X.copy(), 0.5), X.copy()
        references = weakref.ref(model), weakref.ref(x)
        framejit.compile(run)(model, x, 3)
        del model, x
        assert [reference() for reference in references] == [None, None]
    finally:
        gc.enable()


def test_a_break_in_a_constructor_and_its_traceback():
    class Checked:
        def __init__(self, x):
            self.value = x * 2 * opaque(1.5)
            self.last = self.value[int(x[0] * 4)] + 1

    def run(x):
        return Checked(x + 1).last * x

    assert_matches_numpy(run, X, graphs=2, breaks=2)
    assert isinstance(assert_matches_numpy(run, X + 9, graphs=ANY, breaks=ANY), IndexError)


def test_breaks_in_a_loop_compile_once():
    def run(x, n):
        total = 0.0
        for k, (i, v) in enumerate(zip(range(n), x, strict=False)):
            total += v * i
            framejit.graph_break()
            x[k] = total
        return total

    short = graphs_after(run, (np.ones(50), 50))
    assert short == graphs_after(run, (np.ones(500), 500)) <= 4


@pytest.mark.usefixtures("must_compile")
def test_errstate_is_entered_for_real_at_a_break():
    def run(x):
        with np.errstate(divide="ignore"):
            y = x / 0
            inside = np.geterr()["divide"]
        return y + 1, inside, np.geterr()["divide"]

    with np.errstate(divide="warn"):
        assert framejit.compile(run)(X)[1:] == ("ignore", "warn")


def test_a_generator_context_manager_spans_a_break():
    @contextlib.contextmanager
    def doubled(x):
        x *= 2
        try:
            yield
        except json.JSONDecodeError:
            x += 100
        finally:
            x -= 1

    def run(x, text):
        with doubled(x):
            x += json.loads(text)
        return x + 1

    for text in ("1.5", "{", "null"):
        assert_matches_numpy(run, X, text, graphs=ANY, breaks=ANY)


def test_throw_reaches_the_generator_that_is_yielded_from():
    def inner(x):
        try:
            yield x * 2
        except KeyError:
            yield x * 3

    def outer(x):
        yield from inner(x)

    def run(x):
        made = outer(x + 1)
        return next(made), made.throw(KeyError())

    assert_matches_numpy(run, X, graphs=ANY, breaks=ANY)


@pytest.mark.usefixtures("must_compile")
def test_a_kept_exception_has_its_traceback():
    def run(x):
        try:
            raise ValueError(x[0] * 2) from KeyError("cause")
        except ValueError as error:
            return error

    error = framejit.compile(run)(X)
    assert error.args == (1.0,) and error.__traceback__ and type(error.__cause__) is KeyError


def recursive(x, depth):
    return x if depth == 0 else recursive(x + 1, depth - 1)


def recursive_with_a_break(x, depth):
    return x if depth == 0 else recursive_with_a_break(x + 1, depth - 1) * opaque(2)


def nested_slices(x):
    chain = None
    for v in x + 1:
        chain = slice(chain, v * 2)
    return chain.stop


def local_class(x):
    class Local:
        pass

    return x * 2


@pytest.mark.parametrize(
    ("reason", "function", "args"),
    [
        ("opaque-call", lambda x: x * opaque(2), (X,)),
        ("explicit", lambda x: (x * 2, framejit.graph_break()), (X,)),
        ("data-dependent-value", lambda x: {0.5: 1}[x[0] * 1], (X,)),
        ("unsupported-array", lambda x, boxed: (x + 1, boxed * 2), (X, X.astype(object))),
        ("unsupported-numpy-call", lambda x: (x * 2).tobytes(), (X,)),
        ("unsupported-object", lambda x, q: x * q.maxlen, (X, collections.deque(maxlen=2))),
        ("unsupported-syntax", local_class, (X,)),
        (
            "opaque-iterator",
            lambda x, s: [x * k for k in s],
            (X, type("Table", (dict,), {})({1: 2})),
        ),
        ("unstable-loop", nested_slices, (np.ones(1000),)),
        ("limit", lambda x: recursive_with_a_break(x, 100), (X,)),
    ],
)
def test_reasons(reason, function, args):
    assert reason in reasons_of(function, *args)


def test_a_long_function_is_not_inlined_into_itself_where_the_data_decides(monkeypatch):
    def halve(x):
        for k in range(8):
            x = x + k
        return halve(x / 2) if x[0] > 100 else x

    attempts, trace = [], tracer.Trace
    monkeypatch.setattr(tracer, "Trace", lambda *args: attempts.append(1) or trace(*args))
    monkeypatch.setattr(limits, "CONDITIONAL_RECURSION_STEPS", 30)
    monkeypatch.setattr(tracer.calls, "_can_wait", lambda *_: False)
    assert "limit" in reasons_of(halve, X)
    assert len(attempts) == 1
    assert_matches_numpy(halve, X * 1000, graphs=ANY, breaks=ANY)


@pytest.mark.parametrize(("limit", "value"), [("STEPS", 150), ("VALUES", 40), ("INLINE_DEPTH", 3)])
def test_a_limit_ends_the_graph(monkeypatch, limit, value):
    def run(x):
        for k in (1, 2, 3, 4, 5, 6):
            x = recursive(x * k, 4) - x * 0.5
        return x

    monkeypatch.setattr(limits, limit, value)
    assert "limit" in reasons_of(run, X)
