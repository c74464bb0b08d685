"""`np.vectorize`, `np.frompyfunc`, and copies."""

import copy
import dataclasses
import math

import numpy as np
import pytest

import framejit
from tests.support import ANY, assert_matches_numpy

USE, HOUR = np.linspace(0.0, 200.0, 60), np.arange(60) % 24


def tariff(use, hour, peak=1.0, *, plan="flat", table=(1.0, 2.0)):
    if use < 50 and plan == "flat":
        return 0.1 * use
    return peak * table[hour % 2] if hour > 16 else math.sqrt(use)


def split(x):
    return (x // 7, int(x) % 3) if x > 9 else (0, 0)


BILL = np.vectorize(tariff, excluded={"peak", "table"})
BY_POSITION = np.vectorize(tariff, "f", excluded=[1])
SPLIT = np.vectorize(split, otypes=[float, np.int32])
CLIPPED = np.frompyfunc(lambda x, top: 0 if x < 20 else np.sqrt(x) if x < top else x > 150, 2, 1)
CALLS = {
    "excluded keywords": lambda x, k: BILL(x, k, peak=1.4, table=x),
    "vectorised keywords": lambda x, k: BILL(x[:, None], hour=k[:20], plan="tiered"),
    "an excluded position": lambda x, k: BY_POSITION(x.reshape(6, 10).T, 18, x[7]),
    "numbers alone": lambda x, k: BILL(x[40], 20),
    "nothing to vectorise": lambda x, k: np.vectorize(tariff, excluded=(0, 1))(x[3], 5) * x,
    "two results": lambda x, k: (SPLIT(x), np.vectorize(split)(x[::-1])),
    "made here": lambda x, k: np.vectorize(tariff, [int], excluded={"peak"})(x, k, peak=x[9]),
    "no elements": lambda x, k: SPLIT(x[:0]),
    "objects": lambda x, k: CLIPPED(x.reshape(6, 10), 100),
    "objects converted": lambda x, k: (
        np.array(CLIPPED(x, k * 9), float) + CLIPPED(x, 0).astype(int)
    ),
    "a ufunc made here": lambda x, k: np.frompyfunc(lambda a, b: a * b, 2, 1)(x, k).astype(float),
    "accumulated": lambda x, k: np.frompyfunc(lambda a, b: max(a - 5, b), 2, 1).accumulate(
        k, dtype=object
    ),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_the_function_is_compiled_into_the_loop(call):
    assert_matches_numpy(call, USE, HOUR)


LEFT_TO_NUMPY = {
    "a mixed list": lambda x: np.vectorize(lambda v: type(v) is int)([1, 2.5]),
    "no elements": lambda x: np.vectorize(abs)(x[:0]),
    "text": lambda x: np.vectorize(lambda v: "ab" if v else "c")(x),
    "an error": lambda x: np.vectorize(lambda v: 1 / (v - 200))(x),
    "too few results": lambda x: np.vectorize(split, "ddd")(x),
    "a sequence": lambda x: np.vectorize(lambda v: (v,), "d")(x),
    "a large int": lambda x: np.frompyfunc(lambda v: 2**60 + int(v), 1, 1)(x),
    "NaN to int": lambda x: np.frompyfunc(lambda v: v * math.nan, 1, 1)(x).astype(int),
    "cached": lambda x: np.vectorize(lambda v: v + 1, cache=True)(x),
}


@pytest.mark.parametrize("call", LEFT_TO_NUMPY.values(), ids=LEFT_TO_NUMPY)
def test_the_rest_is_numpys(call):
    why = "NumPy makes the call"
    assert_matches_numpy(call, USE, graphs=ANY, breaks=ANY, plain_because=why, backend="eager")


def test_changed_options_are_noticed(must_compile):
    scaled = np.vectorize(lambda v, k=1: v * np.sum(k))
    compiled = framejit.compile(lambda x: scaled(x, k=x))
    assert np.array_equal(compiled(USE), USE * USE)
    scaled.excluded.add("k")
    scaled.otypes = np.dtype(int).char
    assert np.array_equal(compiled(HOUR), HOUR * HOUR.sum()) and compiled(USE).dtype == int


@dataclasses.dataclass
class State:
    position: np.ndarray
    history: list
    name: str = "probe"


def test_a_deep_copy_in_a_loop():
    def best_of(state, steps):
        best = copy.deepcopy(state)
        for step in steps:
            state.position += step - 100
            if state.position[0] < best.position[0]:
                best = copy.deepcopy(state)
        return best, copy.deepcopy((1.5, steps[::2], {"k": state.history}))

    assert_matches_numpy(best_of, State(np.zeros(3), [np.ones((2, 2)).T, 4]), USE)


def test_a_deep_copy_keeps_which_parts_are_one_object(must_compile):
    compiled = framejit.compile(lambda parts: copy.deepcopy(parts), fullgraph=True)
    for second in (USE.copy(), USE, USE.copy()):
        copied = compiled([USE, second])
        assert (copied[0] is copied[1]) == (second is USE) and copied[0] is not USE


def test_a_cycle_and_a_hook_are_left_to_python():
    class Shared(State):
        def __deepcopy__(self, memo):
            return self.position

    def copies(x):
        cycle = [x * 2]
        cycle.append(cycle)
        return copy.deepcopy(cycle)[1][0], copy.deepcopy(Shared(x, []))

    assert_matches_numpy(copies, USE, graphs=ANY, breaks=ANY, plain_because="both are breaks")
