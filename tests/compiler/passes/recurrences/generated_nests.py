"""Seeded loop nests whose accesses have random offsets, as source text."""

import random

import numpy as np

from framejit.compiler import tuning

# With these, arrays of a few hundred elements get all that large ones do.
SMALL_THRESHOLDS = {
    "REORDERED_FROM": 1,
    "INTERLEAVED_CELLS_FROM": 1,
    "COLLAPSED_BELOW": 4,
    "WAVES_FROM": 1,
    "THREADED_WAVES_FROM": 1,
    "TILE_WORK": 1,
    "NARROWEST_TILE": 8,
    "MIN_WAVE": 0.01,
    "BLOCKED_DOTS_FROM": 1,
    "DOT_TILE": 4,
    "WINDOW_ROWS": 5,
    "WINDOWED_FROM": 1,
    "PIVOTED_FROM": 1,
}


def lower_thresholds(monkeypatch, **others):
    for name, value in (SMALL_THRESHOLDS | others).items():
        monkeypatch.setattr(tuning, name, value)


def _function(parameters, lines):
    return f"def f({parameters}):\n" + "".join(f"    {line}\n" for line in lines)


def _indented(lines):
    return [f"    {line}" for line in lines]


def sweep(seed):
    """In place, over a rectangle, a triangle or a band, perhaps in a time loop."""
    r = random.Random(seed)
    pick, maybe = r.choice, lambda odds, *lines: list(lines) * (r.random() < odds)
    rows = pick(["range(2, n - 2)", "range(2, n - 2)", "range(n - 3, 1, -1)"])
    back, columns = pick(
        [
            *[(-1, "range(2, m - 2)")] * 3,
            (1, "range(m - 3, 1, -1)"),
            (-1, "range(2, i + 1)"),
            (-1, "range(i, m - 2)"),
            (-1, "range(max(2, i - w), min(m - 2, i + w))"),
        ]
    )

    def near(array="a"):
        return f"{array}[i + {r.randint(-2, 2)}, j + {r.randint(-2, 2)}]"

    others = " + ".join(near(pick("aab")) for _ in range(r.randint(1, 3)))
    cell = [f"v = (a[i, j + {back}] + {others}) / 3.7", "a[i, j] = v"]
    before, after, start, result = [], [], [], "None"
    match r.randrange(10):
        case 0:
            start, result = ["total = 0.0"], "total"
            tallies = ["total += v * v", "total = max(total, v)", "if v <= total + 0: total = v"]
            cell += [pick([*tallies, "total = min(v - 1, total)", "if v > total: total = v"])]
        case 1:
            before, after = [f"last = a[i + {r.randint(-1, 1)}, 1]"], ["a[i, -1] = last"]
            cell += ["last = last * 0.5 + v", "a[i, j] -= last / 8"]
        case 2:
            cell.insert(0, "if b[i, j] > 0.8: continue")
        case 3:
            before = [f"a[i, 2:-2] += (a[i + {pick([-1, 1])}, 1:-3] - a[i, 3:-1]) / 8"]
        case 4:
            terms = pick(["a[i, k] * a[k, j]", "a[i, k] * a[j, k]", "a[i - 1, k]"])
            count = pick(["min(i, j)", "2", "j"])
            cell[1:1] = [f"for k in range({count}):", f"    v += {terms} / 64"]
        case 5:
            after = ["for j in range(2, m - 2):", f"    b[i, j] = b[i, j - 1] / 2 + {near()}"]
        case 6:
            start, result = ["total = 1.0"], "total"
            before, after = ["own = 0.0"], ["total = total / 2 + own"]
            cell += ["own += v"]
    before += maybe(0.2, f"a[i, 1] = a[i + {r.randint(-1, 1)}, {pick([0, 2, 5, -3])}]")
    after += maybe(0.2, f"a[i, -2] = a[i + {r.randint(-1, 1)}, {pick([-3, -1, 3])}]")
    row = [*before, f"for j in {columns}:", *_indented(cell), *after]
    nest = [f"for i in {rows}:", *_indented(row)]
    if r.random() < 0.5:
        nest = ["for t in range(steps):", *_indented(nest)]
    source = _function("a, b, w, steps", ["n, m = a.shape", *start, *nest, f"return {result}"])
    n = r.randint(22, 26)
    a, b = np.random.default_rng(seed).random((2, n, n))
    return source, (a.copy(), b.copy(), r.randint(3, 9), r.randint(3, 5))


def table(seed):
    """A private table, of which the end is wanted."""
    r = random.Random(seed)
    pick, depth = r.choice, r.choice([1, 1, 2])
    lines = [f"n, m = len(x) + {depth}, len(y) + 2"]
    makers = ["np.full((n, m), np.inf)", "np.zeros((n, m))", "np.ones((n, m)) * np.inf"]
    makers += ["np.empty((n, m)); t[:] = 9.0", "np.ones((n, m), order='F')"]
    lines += [f"t = {pick(makers)}"]
    if r.random() < 0.2:
        lines += ["for i in range(n):", f"    for j in range({pick('mm3')}): t[i, j] = 4.0"]
    borders = [
        ["t[0, 0] = 0.5"],
        ["t[:, 0] = np.arange(n)"],
        [f"t[{depth - 1}] = 2 * np.arange(m)"],
        ["for i in range(1, n):", "    t[i, 0] = t[i - 1, 0] + 0.25"],
        ["t[0, 1:] = 3.0"],
        pick([["t[3:, 0] = 7.0"]] * 4 + [["t[5, 3] = -1.0"]]),
    ]
    lines += [line for border in r.sample(borders, r.randint(1, 3)) for line in border]
    lines += ["best = 0.0"]
    columns = pick(["range(1, m - 1)", "range(max(1, i - w), min(m - 1, i + w + 1))"])
    above = [f"t[i - {back}, j + {r.randint(-1, 1)}]" for back in (depth, 1)]
    chain = ", ".join(r.sample([*above, "t[i, j - 1]"], 3))
    cell = [f"t[i, j] = abs(x[i - {depth}] - y[j - 1]) + {pick(['min', 'max'])}({chain})"]
    cell += ["best = max(best, t[i, j])"] * (r.random() < 0.2)
    lines += [
        f"for i in range({depth}, n):",
        f"    for j in {columns}:",
        *_indented(_indented(cell)),
    ]
    wanted = pick(["t[-1, -2]", "t[-1].copy()", f"t[-{depth}:].max(axis=0)", "t[-1, 3:].min()"])
    lines += [f"return best, {pick([wanted] * 7 + ['t[4, 4]'])}"]
    rng, n = np.random.default_rng(seed), r.randint(20, 27)
    x, y = rng.random(n), rng.random(n + r.randint(-2, 2))
    if r.random() < 0.3:
        x[r.randrange(n)] = y[r.randrange(n - 2)] = np.nan
    return _function("x, y, w", lines), (x, y, pick([-1, 0, 3, 6, 40]))


def factorisation(seed):
    """Dot products in a triangle. Some read what is not final, and so cannot be taken ahead."""
    r = random.Random(seed)
    pick = r.choice
    other = pick(["a[j, :{0}]", "a[:{0}, j]", "b[j, :{0}]", "a[j - 1, :{0}]"])
    dot = pick(["a[i, :{0}] @ " + other, f"np.sum({other} * a[i, :{{0}}])"])
    length = pick(["j", "j", "j - 1", "j + 1", "i"])
    row = ["for j in range(1, i):", f"    a[i, j] = (a[i, j] - {dot.format(length)}) / a[j, j]"]
    row += pick(
        [
            [],
            ["a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])"],
            ["for j in range(i, len(a)):", f"    a[i, j] -= {dot.format('i')}"],
        ]
    )
    rng, n = np.random.default_rng(seed), r.randint(19, 23)
    a, b = rng.random((n, n)) + n * np.eye(n), rng.random((n, n))
    lines = [f"for i in range({pick([1, 2])}, len(a)):", *_indented(row)]
    return _function("a, b", lines), (np.asfortranarray(a) if r.random() < 0.2 else a, b)


def pivoted(seed):
    """Every row is updated from one of them, or the indices are coupled."""
    r = random.Random(seed)
    pick = r.choice
    indices = ["i", "i", "j", "k", "k", "k + 1", "n - 1 - k", "i + 1", "n - 1 - i"]
    written = pick(["a[i, j]", "a[i, j]", "a[j, i]", "a[n - 1 - i, j]"])
    reads = pick([("a[i, k]", "a[k, j]"), [f"a[{pick(indices)}, {pick(indices)}]" for _ in "ab"]])
    columns = pick(["range(n - 1)", "range(k + 1, n - 1)", "range(i)", "range(3, 8)"])
    lines = ["n = len(a)", "for k in range(n - 1):", f"    for i in range({pick([0, 2])}, n - 1):"]
    lines += [f"        for j in {columns}:"]
    lines += [f"            {written} = {written} / 2 + min({', '.join(reads)}) / 3"]
    return _function("a", lines), (np.random.default_rng(seed).random((12, 12)),)
