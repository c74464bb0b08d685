"""Seeded random programs of views, writes, branches, loops and jumps."""

import random

import numpy as np
import pytest

from tests.autodiff.differences import assert_gradient

ROW_VIEWS = ["{}[1:]", "{}[:-1]", "{}[::-1][1:]", "{}[PICKS]", "m[i % 7, 1:]", "m[:, 2]"]


class Writer:
    """`a`, `b` and `c` are vectors of 8, `m` is 7 by 8, and `s` and `t` are scalars."""

    def __init__(self, seed):
        self.random = random.Random(seed)

    def pick(self, *options):
        return self.random.choice(options)

    def part(self):
        return self.pick(*ROW_VIEWS).format(self.pick(*"abc"))

    def scalar(self):
        vector = self.pick(*"abc")
        return self.pick("s", "t", f"{vector}[i % 8]", f"{vector}.mean()", "m[j % 7, i % 8]", "0.7")

    def combined(self, operand):
        x, y, s = operand(), operand(), self.scalar()
        return self.pick(
            f"np.sin({x} * {y})", f"np.tanh({x} - {y}) * 0.5", f"np.tanh({x}) * np.cos({s})"
        )

    def whole(self):
        return self.pick(*"abc", "m[i % 7]", "np.roll(a, 1)", "(b[1:] @ m) / 8", "np.cumsum(c) / 8")

    def block(self, depth, in_loop):
        lines = [x for _ in range(self.random.randint(1, 3)) for x in self.step(depth, in_loop)]
        return [f"    {line}" for line in lines]

    def step(self, depth, in_loop):
        condition = self.pick(f"{self.scalar()} > 0.1", "(i + j) % 3 == 1", "i > 6")
        kind = self.random.randrange(12 if depth < 3 else 7)
        if kind < 7:
            return [
                [
                    f"{self.pick(*'abc')} = {self.combined(self.whole)}",
                    f"{self.part()} = {self.combined(self.part)}",
                    f"{self.part()} {self.pick('+=', '-=', '*=')} {self.combined(self.part)}",
                    f"{self.pick(*'st')} = {self.combined(self.scalar)}",
                    f"{self.pick('a[j % 8]', 'm[i % 7, 3]')} += {self.combined(self.scalar)}",
                    self.pick("a, b = b, a", "b, c = c, b"),
                    f"m *= np.cos({self.whole()})",
                ][kind]
            ]
        if kind == 7:
            return [
                f"if {condition}:",
                *self.block(depth + 1, in_loop),
                "else:",
                *self.block(depth + 1, in_loop),
            ]
        if kind == 8:
            jump = self.pick("break", "continue") if in_loop else "return s * a @ b"
            return [f"if {condition}:", f"    {jump}"]
        if kind == 9:
            counter = f"k{depth}"
            head = [f"{counter} = 0.5", f"while {counter} < 2 + abs(t):", f"    {counter} += 1"]
            return head + self.block(depth + 1, True)
        count = "n" if depth == 0 else self.pick("n // 3", "i % 4")
        return [f"for {self.pick(*'ij')} in range({count}):", *self.block(depth + 1, True)]

    def source(self):
        body = [line for _ in range(3) for line in self.block(0, False)]
        end = "    return np.sin(a + 2 * b + 3 * c) @ np.arange(8.0) + s * t + np.sin(m).sum()"
        return "\n".join(
            ["def f(a, b, m, s, n):", "    c, t, i, j = a * b, s * s, 1, 2", *body, end]
        )


@pytest.mark.parametrize("seed", range(24))
def test_random_program(seed):
    source, rng = Writer(seed).source(), np.random.default_rng(seed)
    print(source)
    namespace = {"np": np, "PICKS": np.array([0, 3, 3, 7, 1, 0, 5])}
    exec(source, namespace)
    args = *rng.uniform(-1, 1, (2, 8)).copy(), rng.uniform(-1, 1, (7, 8)), 0.4, 10
    assert_gradient(
        namespace["f"], *args, backend="eager" if seed % 2 else "native", tolerance=1e-4
    )
