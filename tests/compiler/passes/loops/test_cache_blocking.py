"""Loops that run one block of lanes at a time give NumPy's bits, and only independent lanes do."""

import random

import numpy as np
import pytest

import framejit
from framejit.compiler import tuning
from framejit.compiler.passes.loops import cache_blocking
from framejit.ir.ranges import range_of
from tests.compiler.schedule.plans import Plan
from tests.support import ANY, assert_matches_numpy

RNG = np.random.default_rng(0)
WIDE, LONG = RNG.random((203, 300)), RNG.random(70_001)


def is_blocked(function, *args, **options):
    return any(
        node.op == "for"
        for kernel in Plan(function, *args, **options).kernels()
        for node in kernel.walk()
    )


def sweep(a):
    p = np.zeros_like(a)
    for k in range(1, a.shape[1]):
        p[:, k] = 0.5 * p[:, k - 1] + a[:, k]
    return p


def recurrence(x, steps):
    new, old = np.zeros_like(x), np.ones_like(x)
    for k in range(steps):
        new, old = k + x * new - old, new
    return new, old


def springs(x, v, steps):
    t = 0.0
    for _ in range(steps):
        v -= 0.1 * (x - t)
        x += 0.1 * v
        t += 0.1
    return t


def decay(x, steps):
    for _ in range(steps):
        x = x * (1 - x)
    return x


@pytest.mark.parametrize("dynamic", [None, True])
def test_a_sweep_across_memory(dynamic):
    assert is_blocked(sweep, WIDE, dynamic=dynamic)


@pytest.mark.parametrize("steps", [-1, 0, 1, 2, 64, 65, 200])
def test_any_number_of_steps_with_the_code_compiled_for_many(steps):
    for function, arrays in ((recurrence, [LONG]), (springs, [LONG, -LONG]), (decay, [LONG])):

        def run(counts, *arrays, function=function):
            return function(*arrays, int(counts[0]))

        assert is_blocked(run, np.array([steps]), *arrays)


@pytest.mark.parametrize("steps", [0, 1, 2, 9])
def test_variables_that_are_unbound_before_the_loop(steps):
    def last(x, counts):
        for _ in range(counts[0]):
            change = x * 0.25
            x = x - change
        return x, change

    def last_two(x, counts):
        new = None
        for k in range(counts[0]):
            new, old = x + k, new
        return new, old

    for function in (last, last_two):
        assert_matches_numpy(function, LONG, np.array([steps]), graphs=ANY, breaks=ANY)


def test_three_axes_are_cut_twice():
    def columns(a):
        for k in range(1, a.shape[2]):
            a[:, :, k] += a[:, :, k - 1]

    (kernel,) = Plan(columns, RNG.random((21, 107, 50))).kernels()
    (inner,) = (node for node in kernel.regions[0].nodes if node.op == "forall")
    assert any(node.op == "for" for node in inner.regions[0].nodes)


@pytest.mark.parametrize(
    "statement",
    [
        "a[1:, k] += a[:-1, k - 1]",
        "a[:, k] += a[::-1, k - 1]",
        "a[:, k] += a[0, k - 1]",
        "a[:, k] = a[:, k - 1] - a[:, k].max()",
        "a[:, k] = np.minimum.accumulate(a[:, k - 1] + a[:, k])",
        "a[:, k] += np.roll(a[:, k - 1], 1)",
        "a[:, k] += a[k % 200, :203]",
        "a[:-1, k] = 2; a[:, k] += a[:, k - 1]",
    ],
)
def test_lanes_that_mix_stay_in_step(statement):
    namespace = {"np": np}
    exec(f"def run(a):\n    for k in range(1, 300):\n        {statement}", namespace)
    assert not is_blocked(namespace["run"], WIDE)


def test_a_store_into_some_of_the_lanes_stays_in_step():
    def clamped(x):
        for _ in range(50):
            x = x * 0.5
            x[:100] = 2.0
        return x

    assert not is_blocked(clamped, LONG)


def test_lanes_may_be_spread_out_and_read_what_none_writes():
    def even_rows(a):
        for k in range(1, a.shape[1]):
            a[::2, k] += a[::2, k - 1] * a[1:2, k]

    assert is_blocked(even_rows, RNG.random((406, 300)))


def test_arguments_that_overlap_stay_in_step():
    both = LONG.copy()
    assert not is_blocked(springs, both[1:], both[:-1], 10)


def narrowest_vector_loop(plan):
    return min(range_of(loop.count)[1] for loop in plan.nodes("forall") if loop.vector)


def test_blocks_of_columns_stay_wide_enough_for_vectors():
    def eliminate(u, b):
        for i in range(len(u) - 1, -1, -1):
            b[:i] -= np.outer(u[:i, i], b[i])

    assert (
        narrowest_vector_loop(Plan(eliminate, RNG.random((300, 300)) / 99, RNG.random((300, 400))))
        >= 32
    )


def test_a_broadcast_column_does_not_make_a_sweep_across_memory():
    def product(a, b):
        c = np.zeros((len(a), b.shape[1]))
        for k in range(len(b)):
            c += np.outer(a[:, k], b[k])
        return c

    assert narrowest_vector_loop(Plan(product, WIDE, RNG.random((300, 250)))) == 250


def test_small_arrays_are_left_alone():
    assert not is_blocked(decay, LONG[:1000], 100)


def test_the_log_says_so(caplog):
    framejit.reset()
    with framejit.config.patch(logs="loops", cache=False), caplog.at_level("DEBUG", "framejit"):
        framejit.compile(sweep)(WIDE)
    assert "one block of its arrays at a time" in caplog.text


TERMS = [
    *["x", "y", "{f}[..., k]", "{f}[..., k - 1]"] * 4,
    "k",
    "s",
    "row",
    "row[k % 3]",
    "row[:, None][:1]",
    "table[x % 5]",
    "{f}[..., :3].sum(axis=-1)",
    "x.max(axis={axis}, keepdims=True)",
    "np.cumsum(y, axis={axis})",
    "np.roll(x, 1, {axis})",
    "np.stack([x, y]).min(axis=0)",
    "np.arange(x.shape[1])",
    "np.indices(x.shape)[{axis}]",
    "np.full(x.shape, k)",
    "x[::-1]",
    "x[:, ::-1]",
    "x[:1]",
    "(y.T if y.shape[0] == y.shape[1] else y)",
]
STATEMENTS = [
    *["{v} = x * 0 + {e}", "{f}[..., k] = {e}", "{f}[..., k] += {e}", "{v} += {e}"] * 3,
    "x, y = y * 0 + {e}, x",
    "x, y = y, x",
    "{v} = {v} + 1; {v}[{cut}] = 2",
    "{f}[..., k][{cut}] -= {v}[{cut}]",
    "{v}[{v} % 3 == 0] = k",
    "s = (s * 3 + k) % 11",
    "y = x",
    "late = x - {e}",
]


def program(rng):
    def filled(template):
        parts = {"f": rng.choice("ab"), "v": rng.choice("xy"), "axis": rng.randrange(2)}
        return template.format(
            **parts, cut=rng.choice(["1:", ":, 1:", "0", ":, -1", ":-1", ":, :2", "::2"]), e="{e}"
        )

    def statement():
        terms = (filled(rng.choice(TERMS)) for _ in range(rng.randint(1, 3)))
        return filled(rng.choice(STATEMENTS)).replace("{e}", " - ".join(terms))

    start = rng.choice(["pass", "x, y = x + 1, np.ones_like(y)", "a, x = a.copy(), x.copy()"])
    body = "\n".join(f"        {statement()}" for _ in range(rng.randint(1, 4)))
    count = rng.choice(["a.shape[2]", "a.shape[2]", "min(int(table[5]), a.shape[2])"])
    results = "a, x, y, s" + ", late" * ("late" in body)
    return (
        f"def run(a, b, x, y, row, table):\n    s = 1\n    {start}\n"
        f"    for k in range(1, {count}):\n{body}\n    return {results}"
    )


# LLVM's NewGVN pass aborts on the last.
@pytest.mark.parametrize("seed", [*range(40), 7795])
def test_generated_sweeps_agree_with_numpy(seed, monkeypatch):
    rng, namespace = random.Random(seed), {"np": np}
    monkeypatch.setattr(cache_blocking, "_elements_per_block", lambda loop: 2 << seed % 4)
    monkeypatch.setattr(tuning, "MIN_BLOCKS", 2)
    if seed % 3 == 0:
        monkeypatch.setattr(tuning, "ROUND_COST", 1)
    source = program(rng)
    print(source)
    exec(source, namespace)
    shape, data = rng.choice([(17, 17), (9, 35), (67, 4)]), np.random.default_rng(seed)
    layout = rng.choice([np.copy, np.copy, np.asfortranarray])
    fields = [layout(data.integers(-99, 99, (*shape, *[70] * deep))) for deep in (1, 1, 0, 0)]
    table = np.array([3, 1, 4, 1, 5, rng.choice([0, 2, 3, 69])])
    arguments = *fields, data.integers(0, 9, shape[1]), table
    with framejit.config.patch(cache=False):
        assert_matches_numpy(
            namespace["run"], *arguments, graphs=ANY, dynamic=rng.choice([None, None, True])
        )
