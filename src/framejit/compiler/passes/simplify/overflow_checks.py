"""Dropping the overflow checks of Python ints that cannot matter.

A counter, which starts small and only ever moves by small steps, would need centuries to leave 64
bits. A hash such as `(h * 2654435761 + c) & 0xFFFFFFFF` does leave them, but only its low bits are
used, and wrapping arithmetic gets those right.
"""

from __future__ import annotations

from collections import defaultdict

from framejit import ir, shapes
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.ir import PY_INT, Const, Graph, Node, Value, size_of
from framejit.ir.dataflow import incoming_values, remove_nodes
from framejit.ir.ranges import range_of

_MAX_START = 2**60
_MAX_STEP = 4
_STEPS = ("add_overflows", "subtract_overflows")
_MODULAR = ("add", "subtract", "multiply", "bitwise_and", "bitwise_or", "bitwise_xor")


def examined_ints(graph: Graph) -> set[Value]:
    """Those on whose high bits something depends, even dead code. So ask before that is removed.

    Capture takes `product >> 7 < 2**62` to be true because the product has been checked, and all
    that is left of this reasoning is a shift that nothing uses.
    """
    nodes = list(graph.walk())
    if not any(map(overflow_test, nodes)):
        return set()
    scalars = (node for node in nodes if isinstance(node, ir.Scalar))
    pending = [arg for node in scalars if not _suits_low_bits(node) for arg in node.args]
    incoming, examined = incoming_values(nodes), set()
    while pending:
        if (value := pending.pop()) in examined or value.type != PY_INT:
            continue
        examined.add(value)
        node = value.node
        is_modular = isinstance(node, ir.Scalar) and node.fn in _MODULAR and _mask_of(node) is None
        if value in incoming:
            pending += incoming[value].values()
        elif node and (is_modular or isinstance(node, ir.Polynomial)):
            pending += node.args
    return examined


def _mask_of(node: ir.Scalar) -> int | None:
    """The bits that it keeps of an int, if it does nothing else and they are low ones."""
    ints = (x for x in node.arguments if isinstance(x, Const) and x.type == PY_INT)
    constant = next((int(x.value) for x in ints), -1)
    if node.fn == "residue" and isinstance(node.arguments[1], Const) and constant.bit_count() == 1:
        constant -= 1
    elif node.fn != "bitwise_and":
        return None
    return constant if constant >= 0 else None


def _suits_low_bits(node: ir.Scalar) -> bool:
    return node.fn in _MODULAR or node.fn.endswith("_overflows") or _mask_of(node) is not None


def remove_needless_overflow_checks(graph: Graph, examined: set[Value]) -> None:
    tests = {node: test for node in graph.walk() if (test := overflow_test(node))}
    if not tests:
        return
    incoming, low_bits = incoming_values(graph.walk()), _LowBits(graph, examined)
    counters: set[Value] = set()
    needless = {
        check
        for check, test in tests.items()
        if (test.fn in _STEPS and all(_is_counter(arg, incoming, counters) for arg in test.args))
        or low_bits.suffice_for(test)
    }
    remove_nodes(graph.body, needless.__contains__)
    remove_dead_code(graph)


def overflow_test(check: Node) -> ir.Scalar | None:
    """If the node checks that an operation on Python ints fits in 64 bits: the test of that."""
    negation = check.condition.node if isinstance(check, ir.Check) else None
    if not isinstance(negation, ir.Scalar) or negation.fn != "invert":
        return None
    test = negation.arguments[0].node
    return test if isinstance(test, ir.Scalar) and test.fn.endswith("_overflows") else None


def _is_counter(value: Value, incoming: dict[Value, dict[Node, Value]], known: set[Value]) -> bool:
    seen, pending = set(), [value]
    while pending:
        value = pending.pop()
        if value in seen or value in known or max(map(abs, range_of(value))) <= _MAX_START:
            continue
        seen.add(value)
        if value in incoming:
            pending += incoming[value].values()
        elif (before := _before_step(value)) is not None:
            pending.append(before)
        else:
            return False
    known |= seen
    return True


class _LowBits:
    """Follows a result that may have wrapped, to see whether anything needs its high bits."""

    def __init__(self, graph: Graph, examined: set[Value]) -> None:
        self.examined = examined
        self.users: dict[Value, list[Node]] = defaultdict(list)
        sizes = (x.node for x in examined if isinstance(x.node, ir.Polynomial))  # dead ones too
        for node in (*graph.walk(), *sizes):
            for value in node.uses():
                self.users[value].append(node)

    def _wide_sizes(self, value: Value) -> list[Value]:
        """Polynomials are rebuilt from symbols, so any that shares one may contain the value."""
        symbols = shapes.free_symbols(size_of(value))
        sizes = (n.result for s in symbols for n in self.users[s] if isinstance(n, ir.Polynomial))
        return [v for v in sizes if max(map(abs, shapes.value_range(size_of(v)))) >= 2**63]

    def suffice_for(self, test: ir.Scalar) -> bool:
        fn = test.fn.removesuffix("_overflows")
        pending = [value for arg in test.args for value in self._wide_sizes(arg)]
        pending += [
            user.result
            for user in self.users[test.arguments[0]]
            if user.applies(fn) and list(map(size_of, user.args)) == list(map(size_of, test.args))
        ]
        wrapped: set[Value] = set()
        remainders: dict[ir.Scalar, list[Value]] = {}
        while pending:
            if (value := pending.pop()) in wrapped:
                continue
            if value in self.examined:
                return False
            wrapped.add(value)
            for user in self.users[value]:
                if isinstance(user, ir.Polynomial):
                    pending.append(user.result)
                    continue
                if not isinstance(user, ir.Scalar) or not _suits_low_bits(user):
                    return False
                if (mask := _mask_of(user)) is None and user.fn in _MODULAR:
                    pending.append(user.result)
                elif user.fn == "residue":
                    remainders[user] = [value, Const(PY_INT, mask)]
        for node, masked in remainders.items():
            # It was proved not negative, but its wrapped form may be.
            node.fn, node.arguments = "bitwise_and", masked
        return bool(wrapped)


def _before_step(value: Value) -> Value | None:
    """The value that this one is a small step away from."""
    node = value.node
    if isinstance(node, ir.Polynomial):
        size = size_of(value)
        symbols: list[Value] = shapes.free_symbols(size)
        for symbol in symbols:
            if max(map(abs, shapes.value_range(size - shapes.SizeExpr.of(symbol)))) <= _MAX_STEP:
                return symbol
    elif isinstance(node, ir.Scalar) and node.fn in ("add", "subtract"):
        before, step = node.arguments
        if isinstance(step, Const) and abs(step.value) <= _MAX_STEP:
            return before
    return None
