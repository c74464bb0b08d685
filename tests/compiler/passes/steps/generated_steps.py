"""Seeded time loops, as source text with their arguments."""

import random

import numpy as np

from framejit.compiler import tuning


def lower_thresholds(monkeypatch, seed=0):
    """So that grids of some hundred elements are cut up, in a way that the seed picks."""
    pick = random.Random(seed).choice
    for name, value in {
        "TILED_FROM": 1,
        "TILED_VECTORS_FROM": 1,
        "TILED_TRAFFIC_FROM": 1,
        "TILED_VISIT": pick([1, 40]),
        "TIME_BLOCKS": pick([2, 4]),
        "TIME_STRIPS": (2,),
        "NARROWEST_STRIP": 1,
        "ENOUGH_TILED_ROWS": pick([0, 99]),
        "SECOND_AXIS_GAIN": 0,
        "MIN_TILED_STEPS": 1,
        "MAX_TILED_STEPS": pick([3, 6]),
        "MAX_TIME_TILED_NODES": 9999,
        "PIVOTED_FROM": 1,
        "PIVOTED_MATRIX_FROM": 1,
        "PIVOTED_TRAFFIC_FROM": 1,
        "PIVOTS": pick([3, 4, 8]),
        "LONG_ROW": 4,
        "SWAPPED_FROM": 1,
        "BUFFER_REUSED_FROM": 1,
        "BLOCK_IN_PLACE": 1 << 30,
    }.items():
        monkeypatch.setattr(tuning, name, value)


def stencil(seed):
    r = random.Random(seed)
    pick, rng = r.choice, np.random.default_rng(seed)
    shape = pick([(90,), (41, 26), (30, 37), (23, 21, 7)])
    axes = range(len(shape))

    def shifted(name, offsets):
        return f"{name}[{', '.join(f'{2 + k}:{k - 2 or str()}' for k in offsets)}]"

    def inside(name):
        return shifted(name, [0] * len(shape))

    def mean(*names):
        reach = [pick([(-1, 1), (-1, 1), (-2, 2), (0, 1), (-1, 0)]) for _ in axes]
        terms = (shifted(pick(names), [r.randint(*x) for x in reach]) for _ in range(3))
        return f"0.3 * ({' + '.join(terms)})"

    def face(name, axis, index):
        return f"{name}[{':, ' * axis}{index}]"

    def extra(name):
        axis, point = pick(axes), ", ".join(str(r.randrange(n)) for n in shape)
        return pick(
            [
                f"{face(name, axis, 0)} = {face(name, axis, 1)}",
                f"{face(name, axis, -1)} = 0.5 * {face(name, axis, -3)}",
                f"{face(name, axis, 0)} = {face(name, axis, -1)} = drive[t]",
                f"{face(name, axis, r.randrange(7))} += clock",
                f"{name}[{point}] += clock * clock",
                f"if t % 3 == 1: {name}[{point}] = t",
                f"record[t] = {name}[{point}]",
                f"{name}[1:] -= 0.1 * c[:-1]",
                f"{name} *= 0.9",
                f"{face(name, axis, 0)} = {face(name, axis, -2)}",
            ]
        )

    cell = ", ".join("ijk"[: len(shape)])

    def by_elements(to, source):
        loops = [f"{' ' * k}for {'ijk'[k]} in range(1, a.shape[{k}] - 1):" for k in axes]
        near = ", ".join(f"{'ijk'[k]} + {r.randint(-1, 1)}" for k in axes)
        update = f"    {to}[{cell}] = {source}[{near}] - {source}[{cell}] / 3"
        return "\n        ".join([*loops, update])

    lines = pick(
        [
            [f"{inside('b')} = {mean('a')}", f"{inside('a')} = {mean('b')}"],
            [f"{inside('a')} -= {mean('b')}", f"{inside('b')} += {mean('a', 'c')}"],
            [f"{inside('a')} = {mean('a')}"],
            [f"{inside('a')} = {mean('a', 'b')}", f"{inside('b')} = {mean('a', 'b')}"],
            [f"{inside('b')} = {mean('a')}", "a, b = b, a"],
            [f"{inside('c')} = {mean('a', 'b')}", "a, b, c = c, a, b"],
            [f"new = a.copy(); {inside('new')} = {mean('a', 'c')}", "a = new"],
            [f"new = a - b; {inside('new')} += {mean('a')}", "a, b = new, a"],
            [f"flux = np.sqrt(a * a + 1) / 2; {inside('a')} = {mean('flux')}"],
            [by_elements("b", "a"), by_elements("a", "b")],
        ]
    )
    for _ in range(r.randint(0, 3)):
        lines.insert(r.randint(0, len(lines)), extra(pick("aab")))
    source = "def f(a, b, c, drive, record, steps):\n    clock = 0.0\n    for t in range(steps):\n"
    source += "".join(f"        {line}\n" for line in [*lines, "clock += 0.1"])
    order = pick("CCCCF")
    grids = [np.array(rng.random(shape), order=order) for _ in range(3)]
    return source + "    return a, b, c, clock\n", (
        *grids,
        rng.random(20),
        np.zeros(20),
        r.randint(4, 14),
    )


BELOW, ALL = "for i in range(k + 1, n):\n ", "for i in range(n):\n "
# The pivots, and what is done for each.
ELIMINATIONS = [
    ("n", "a[:] = np.minimum(a, np.add.outer(a[:, k], a[k]) - 0.01)"),
    ("n", "np.maximum(a, a[:, k, None] * a[k] / n, out=a)"),
    ("n", ALL + "for j in range(n): a[i, j] = min(a[i, j], a[i, k] + a[k, j] - 0.01)"),
    ("n", ALL + "for j in range(n):\n  if a[i, k] * a[k, j] < a[i, j]: a[i, j] -= a[k, j] / 9"),
    ("n", ALL + "a[i] = np.minimum(a[i], a[i, k] + a[k] - 0.01)"),
    ("n - 1", "a[k+1:, k] /= a[k, k]\na[k+1:, k+1:] -= np.outer(a[k+1:, k], a[k, k+1:])"),
    ("n", "a[k, k+1:] /= a[k, k]\na[k+1:, k+1:] -= a[k+1:, k, None] * a[k, k+1:]"),
    ("n", BELOW + "f = a[i, k] / a[k, k]\n a[i, k:] -= f * a[k, k:]\n b[i] -= f * b[k]"),
    ("n", BELOW + "a[i, k] /= a[k, k]\n for j in range(k + 1, n): a[i, j] -= a[i, k] * a[k, j]"),
    ("n", "f = a[k+1:, k] / a[k, k]\na[k+1:] -= f[:, None] * a[k]\nb[k+1:] -= f * b[k]"),
    ("n - 1, 0, -1", "a[:k] -= np.outer(a[:k, k] / a[k, k], a[k])"),
    ("n - 1, 0, -1", "a[:k, :k] -= np.outer(a[:k, k], a[k, :k]) / a[k, k]"),
    ("1, n", "a[k:, k:] -= np.outer(a[k:, k - 1], a[k - 1, k:]) / a[k - 1, k - 1]"),
    ("2, n - 3", "a[5:-2, 3:] -= np.outer(a[5:-2, k], a[k, 3:]) * c[5:-2, 3:] * k / n**3"),
    ("n - 2", "a[k+2:, k+2:] -= np.outer(a[k+2:, k], a[k, k+2:]) / a[k, k]"),
    ("n", "a[k] /= a[k, k]\nf = a[:, k].copy()\nf[k] = 0\na -= np.outer(f, a[k])"),
    ("n", "a[k+1:, k+1:] -= np.outer(a[k+1:, k], a[k+1:, k]) / a[k, k]"),
    ("n", "a[k+1:] -= c[k+1:, k, None] * a[k] / n"),
]
EXTRAS = ["a[k] *= 0.9", "a[k, k] += b[k]", "b[k] += a[k, 2]", "a[1] += 1", "a[:, k] *= 0.9"]


def elimination(seed):
    r = random.Random(seed)
    pick, rng, n = r.choice, np.random.default_rng(seed), r.randint(9, 30)
    (steps, step), extra = ELIMINATIONS[seed % len(ELIMINATIONS)], pick(EXTRAS)
    lines = step.splitlines()
    if seed >= len(ELIMINATIONS):
        lines = pick([lines, [extra, *lines], [*lines, extra]])
    source = f"def f(a, b, c):\n    n = len(a)\n    for k in range({steps}):\n"
    source += "".join(f"        {line}\n" for line in lines)
    a = rng.random((n, n)) + n * np.eye(n) * ("a[k, k]" in step)
    return source, (np.array(a, order=pick("CCCF")), rng.random(n), rng.random((n, n)))
