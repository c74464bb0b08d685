"""Runs the library's graphs on whole arrays with NumPy, as a vector back end runs them on lanes.

The eager interpreter takes one element at a time, which is too slow for accuracy sweeps.
"""

import numpy as np

from framejit import mathlib
from framejit.ir import Const, functions


def two_sum(a, b):
    total = a + b
    part = total - a
    return total, (a - (total - part)) + (b - part)


def sum_rounded_to_odd(a, b):
    total, error = two_sum(a, b)
    needs_step = np.isfinite(total) & (error != 0) & (total.view(np.int64) & 1 == 0)
    return np.where(needs_step, np.nextafter(total, np.copysign(np.inf, error)), total)


def halves(x):
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def fma(a, b, c):
    """Correctly rounded, by way of error-free sums and products."""
    if a.dtype == np.float32:
        return sum_rounded_to_odd(a.astype(float) * b, c.astype(float)).astype(np.float32)
    product = a * b
    (a_high, a_low), (b_high, b_low) = halves(a), halves(b)
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total, rest = two_sum(c, product)
    result = total + sum_rounded_to_odd(rest, error)
    plain = (a == 0) | (b == 0) | ~np.isfinite(a) | ~np.isfinite(b) | np.isnan(c)
    result[plain] = (product + c)[plain]
    tiny = (np.abs(product) < 1e-280) & (np.abs(c) < 1e-250)
    hard = ~plain & (~np.isfinite(result) | tiny)
    result[hard] = functions.evaluate("fma", [a[hard], b[hard], c[hard]], a.dtype)
    return result


def apply(fn, operands, dtype):
    """A function of equally long arrays, computed with primitives alone."""
    dtypes = [operand.dtype for operand in operands]
    if not functions.is_primitive(fn, dtypes, dtype):
        return run(mathlib.implementation(fn, dtypes, dtype), *operands)
    with np.errstate(all="ignore"):
        return fma(*operands) if fn == "fma" else functions.evaluate(fn, operands, dtype)


def run(graph, *operands):
    assert not graph.prologue.nodes
    machine = Machine(dict(zip(graph.inputs, operands, strict=True)), len(operands[0]))
    machine.run(graph.body, np.arange(machine.count))
    (result,) = graph.body.nodes[-1].snapshot.values
    return machine.get(result, np.arange(machine.count))


class Machine:
    """Holds each value for all lanes. A region runs on the lanes that reach it."""

    def __init__(self, values, count):
        self.values, self.count = values, count

    def get(self, value, lanes):
        if isinstance(value, Const):
            return np.full(len(lanes), value.value, value.dtype)
        return self.values[value][lanes]

    def assign(self, targets, arrays, lanes):
        for target, array in zip(targets, arrays, strict=True):
            assert array.dtype == target.dtype
            self.values.setdefault(target, np.zeros(self.count, target.dtype))[lanes] = array

    def run(self, region, lanes):
        """Returns the jumps that left the region, each with the lanes that took it."""
        jumps = []
        for node in region.nodes:
            if not len(lanes) or node.op == "exit":
                break
            operands = [self.get(arg, lanes) for arg in node.args]
            if node.op == "scalar":
                result = apply(node.attrs["fn"], operands, node.result.dtype)
                self.assign(node.results, [result], lanes)
            elif node.op == "table":
                assert (operands[0] >= 0).all()
                self.assign(node.results, [np.array(node.attrs["values"])[operands[0]]], lanes)
            elif node.op in ("break", "continue"):
                target = node.target
                receivers = target.results if node.op == "break" else target.regions[0].params
                self.assign(receivers, operands, lanes)
                jumps.append((node, lanes))
            else:
                inner = getattr(self, f"run_{node.op}")(node, operands, lanes)
                jumps += [(jump, took) for jump, took in inner if jump.target is not node]
                lanes = joined(took for jump, took in inner if jump.target is node)
        return jumps

    def run_if(self, node, operands, lanes):
        then, otherwise = node.regions
        return self.run(then, lanes[operands[0]]) + self.run(otherwise, lanes[~operands[0]])

    def run_loop(self, node, operands, lanes):
        (body,), left = node.regions, []
        self.assign(body.params, operands, lanes)
        while len(lanes):
            jumps = self.run(body, lanes)
            left += [(jump, took) for jump, took in jumps if jump.op == "break"]
            lanes = joined(took for jump, took in jumps if jump.op == "continue")
        return left


def joined(groups):
    return np.concatenate([np.empty(0, int), *groups])
