"""Random control flow in a vector loop agrees with running it one iteration at a time."""

import random
import warnings

import numpy as np
import pytest

import framejit
from framejit import ir
from framejit.ir import PY_INT, Node, Region, Value, size_of
from tests.codegen_cpp.nests import Nest, assert_matches_interpreter, sample

COUNTS = [1, 3, 7, 16, 21, 37, 70]


class RandomBody:
    def __init__(self, seed):
        self.random = rng = random.Random(seed)
        self.dynamic = rng.random() < 0.5
        count = rng.choice(COUNTS[self.dynamic :])
        self.dtype = rng.choice([np.int64, np.int64, np.int32, np.uint8])
        self.nest = b = Nest(*self.inputs(count), dynamic=self.dynamic)
        self.source, self.out, self.scale = b.args
        self.budget = 14

    def inputs(self, count):
        return sample(self.dtype, count, count), sample(self.dtype, count, 1), 3

    def value(self, pool):
        b, pick = self.nest, self.random.choice
        fn = pick(["add", "subtract", "multiply", "bitwise_xor", "maximum", "residue", "load"])
        if fn == "load":
            position = b.fn("bitwise_and", pick(pool), 1023)
            position = b.fn("residue", position, b.size_value(self.source.shape[0]))
            return b.fn("convert", b.at(self.source, position), dtype=np.int64)
        return b.fn(fn, pick(pool), 5 if fn == "residue" else pick(pool))

    def condition(self, pool):
        bits = self.nest.fn("bitwise_and", self.random.choice(pool), 3)
        return self.nest.fn("less", bits, self.random.choice([1, 2, 3]))

    def statements(self, pool, targets):
        b, pool = self.nest, list(pool)
        for _ in range(self.random.randint(1, 3)):
            self.budget -= 1
            kinds = ["value", "value", "store"]
            if self.budget > 0:
                kinds += ["if", "if", "if", "block", "for", "loop", "forall"]
            kind = self.random.choice(kinds)
            if kind == "value":
                pool.append(self.value(pool))
            elif kind == "store" and targets[0][1] is self.outer:
                b.set(self.out, self.index, b.fn("convert", pool[-1], dtype=self.dtype))
            elif kind != "store":
                pool += getattr(self, "make_" + kind)(pool, targets)
        return pool

    def region(self, region, pool, targets, own):
        """It ends in a jump, usually to its own node."""
        b = self.nest
        with b.inside(b.new_scope(region, repeats=True)):
            pool = self.statements([*pool, *region.params], [*targets, *own])
            far = targets and self.random.random() < 0.3
            op, node, first = self.random.choice(targets if far else own)
            values = [self.random.choice(pool[-4:]) for _ in range(2)]
            b.jump(Node.declared[op], node, [first(), values[0]] if first else values)

    def new_node(self, op, args, regions, **attrs):
        return Node.declared[op](args, [Value(PY_INT), Value(PY_INT)], regions=regions, **attrs)

    def make_if(self, pool, targets):
        rare = self.random.random() < 0.3
        node = self.new_node("if", [self.condition(pool)], [Region(), Region()], rare=rare)
        for region in node.regions:
            self.region(region, pool, targets, [("break", node, None)])
        return self.nest.add(node).results

    def make_block(self, pool, targets):
        node = self.new_node("block", [], [Region()])
        self.region(node.regions[0], pool, targets, [("break", node, None)])
        return self.nest.add(node).results

    def trip_count(self, pool):
        return self.nest.fn("residue", self.random.choice(pool), 4)

    def make_for(self, pool, targets):
        args = [self.trip_count(pool), *self.random.choices(pool, k=2)]
        node = self.new_node("for", args, [Region([Value(PY_INT) for _ in range(3)])])
        own = [("continue", node, None)] * 3 + [("break", node, None)]
        self.region(node.regions[0], pool, targets, own)
        return self.nest.add(node).results

    def make_loop(self, pool, targets):
        b, body = self.nest, Region([Value(PY_INT), Value(PY_INT)])
        node = self.new_node("loop", [self.trip_count(pool), self.random.choice(pool)], [body])
        left = body.params[0]
        with b.inside(b.new_scope(body, repeats=True)):
            b.branch(b.fn("less", left, 0), lambda: [b.jump(ir.Break, node, body.params)], list)
        again = ("continue", node, lambda: b.fn("subtract", left, 1))
        self.region(body, pool, targets, [again] * 3 + [("break", node, None)])
        return b.add(node).results

    def forall(self, count, pool, vector):
        b = self.nest

        def body(index):
            node = b.innermost
            if vector:
                self.outer, self.index = node, index
            own = [("continue", node, None)]
            values = self.statements([*pool, b.size_value(index)], own)
            return values[-2:]

        return b.forall(count, body, [("add", np.int64), ("bitwise_xor", np.int64)], vector=vector)

    def make_forall(self, pool, targets):
        return self.forall(size_of(self.trip_count(pool)), pool, vector=False)

    def build(self):
        b = self.nest
        results = self.forall(self.source.shape[0], [self.scale, b.fn("add", self.scale, 4)], True)
        return b.done(*results)

    def check(self):
        others = [self.inputs(count) for count in COUNTS[1:]] if self.dynamic else ()
        assert_matches_interpreter(self.build(), others or [self.nest.examples])


@pytest.mark.parametrize("seed", [*range(40), 213, 228, 269])
def test_random_control_flow(seed, either_target):
    RandomBody(seed).check()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rare_slow_path_runs_only_its_own_lanes(dtype):
    x = np.linspace(-3, 3, 37).astype(dtype)
    x[[2, 19, 36]] = 1e22, -3e30, np.inf
    b = Nest(x)
    out = b.empty(dtype, x.shape)
    b.forall(37, lambda i: b.set(out, i, b.fn("sin", b.at(b.args[0], i))))
    with np.errstate(invalid="ignore"):
        np.testing.assert_allclose(b.compiled(out)(x)[1], np.sin(x), rtol=4 * np.finfo(dtype).eps)


def test_an_element_has_the_same_bits_wherever_it_lies():
    x = np.random.default_rng(0).uniform(0.1, 9, 50)
    b = Nest(x, dynamic=True)
    (source,) = b.args
    out = b.empty(x.dtype, source.shape)
    b.forall(source.shape[0], lambda i: b.set(out, i, b.fn("log", b.at(source, i))))
    function = b.compiled(out)
    whole = function(x)[1]
    for start in range(49):
        np.testing.assert_array_equal(function(x[start:])[1], whole[start:])


def sums(out, a, b):
    for k in range(len(a)):
        if b[k] != 7:
            out[k] = a[k] + b[k]


def differences(out, a, b):
    for k in range(len(a)):
        if b[k] != 7:
            out[k] = a[k] - b[k]


@pytest.mark.parametrize("dtype", ["i1", "i4", "i8"])
@pytest.mark.parametrize("function", [sums, differences])
def test_an_integer_that_wraps_warns_from_any_live_lane(function, dtype, recwarn):
    info = np.iinfo(dtype)
    warnings.simplefilter("always")
    for place, number in [(0, 1), (70, 1), (149, 1), (70, 7), (70, -1)]:
        framejit.reset()
        out, a, b = np.zeros((3, 150), dtype)
        a[place], b[place] = info.max if function is sums else info.min, number
        recwarn.clear()
        framejit.compile(function)(out, a, b)
        assert framejit.stats().graphs and len(recwarn) == (number == 1), (place, number)
