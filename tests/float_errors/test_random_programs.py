"""Generated programs over awkward numbers give NumPy's warnings, or its exception and writes.

Only exactly rounded operations feed others, so that both sides see the very same operands.
"""

import random

import numpy as np
import pytest

from tests.float_errors.observing import assert_same_errors

EXACT = ["{} + {}", "{} - {}", "{} * {}", "{} / {}", "np.sqrt({})", "np.maximum({}, {})", "-{}"]
EXACT += ["np.where({} > 0, {}, 1.0)", "{} % {}"]
LAST = ["np.log({})", "np.exp({})", "np.arcsin({})", "np.sin({})", "np.log1p({})", "np.cosh({})"]
LAST += ["({}).astype(np.float32)", "np.arctanh({})"]
NUMBERS = [0.0, -1.0, 1e200, -1e200, np.inf, np.nan, 1e-200]


def expression(rng, leaves, depth, forms=EXACT):
    if not depth:
        return rng.choice(leaves)
    form = rng.choice(forms)
    parts = [expression(rng, leaves, rng.randrange(depth)) for _ in range(form.count("{}"))]
    return f"({form.format(*parts)})"


def statement(rng):
    def whole(depth=3, forms=EXACT):
        return expression(rng, ["a", "b", "c"], depth, forms)

    element = expression(rng, ["a[i]", "b[i]", "s"], 2, EXACT[:5])
    simple = [
        [f"a {rng.choice('+-*/')}= {whole(2)}"],
        [f"c = {whole()}", "results.append(c)"],
        [f"results.append({whole(3, LAST)})"],
        [f"b[1:] = ({whole(2)})[:-1]", "results.append(b.copy())"],
        ["mask = b > 0", f"a[mask] = {expression(rng, ['a[mask]', 'b[mask]'], 2)}"],
        ["results.append(k // (k + 1) % k[::-1])"],
        ["for i in range(len(a)):", "    if b[i] != 1:", f"        a[i] = {element}"],
        ["for i in range(0, len(a), 3):", f"    s = s + {element}", "results.append(s)"],
    ]
    lines = rng.choice(simple)
    wrapper = rng.choice(
        [
            "",
            "",
            "",
            "if a[0] > 1:",
            "with np.errstate(divide='ignore'):",
            "with np.errstate(all='warn', under='ignore'):",
        ]
    )
    if lines is simple[0] and rng.random() < 0.5:
        wrapper = "for _ in range(len(a) // 5):"
    return [wrapper, *(f"    {line}" for line in lines)] if wrapper else lines


def program(seed):
    rng = random.Random(seed)
    body = [line for _ in range(rng.randint(1, 4)) for line in statement(rng)]
    lines = ["c, s, results = a + 0.5, b[0], []", *body, "return results"]
    source = "def run(a, b, k):\n" + "".join(f"    {line}\n" for line in lines)
    size = rng.choice([5, 23, 70])
    a, b = (np.array([rng.uniform(0.1, 3) for _ in range(size)]) for _ in range(2))
    for array in (a, b) * rng.randint(0, 3):
        array[rng.randrange(size)] = rng.choice(NUMBERS)
    namespace = {"np": np}
    exec(compile(source, f"<program {seed}>", "exec"), namespace)
    return namespace["run"], (a, b, np.arange(size) - rng.randint(-2, 2)), source


@pytest.mark.parametrize("seed", [*range(40), 910057])  # whose warning would follow its error
def test_random_program(seed):
    run, args, source = program(seed)
    print(source)
    assert_same_errors(run, *args)
    modes = [{"action": "error"}, {"divide": "raise"}, {"invalid": "call", "over": "raise"}]
    assert_same_errors(run, *args, **modes[seed % 3])
