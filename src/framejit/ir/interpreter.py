"""The `eager` back end: runs a graph node by node with NumPy, and so defines what the IR means."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np

from framejit import shapes
from framejit.ir import functions, ops
from framejit.ir.errors import InvalidGraph
from framejit.ir.nodes import Const, Node, Region, Value
from framejit.ir.routines import Routine
from framejit.ir.types import ArrayType, ScalarType, can_hold, computed_dtype, scalar_type_of

Array = np.ndarray[Any, Any]
_SPARE_FRAMES = 150


class Function(Protocol):
    """A `Graph`, which imports this module."""

    inputs: list[Value]
    prologue: Region
    body: Region


class Left(Exception):
    """Ends a run with its outcome."""

    def __init__(self, outcome: tuple[Any, ...] | None) -> None:
        self.outcome = outcome


class _Unwound(list[tuple[Any, ...]]):
    """The outcomes of the functions that have left, as against a list among an exit's values."""


class _Memory:
    """Presents part of an array's memory to NumPy, and keeps that array alive."""

    def __init__(self, owner: Array, interface: dict[str, Any]) -> None:
        self.base = owner
        self.__array_interface__ = interface


def window(
    root: Array, dtype: Any, offset: int, shape: Any, strides: Any, writeable: bool
) -> Array:
    interface = {
        "version": 3,
        "typestr": np.dtype("c16" if dtype.itemsize == 16 else f"u{dtype.itemsize}").str,
        "data": (root.ctypes.data + offset * dtype.itemsize, not writeable),
        "shape": tuple(shape),
        "strides": tuple(stride * dtype.itemsize for stride in strides),
    }
    return np.asarray(_Memory(root, interface)).view(dtype)


def interpret(
    inputs: dict[Value, Any], *regions: Region, functions: Sequence[Function] = ()
) -> tuple[Any, ...] | None:
    machine = Interpreter(inputs, functions)
    try:
        for region in regions:
            machine.run(region)
    except Left as leave:
        return leave.outcome
    raise InvalidGraph("the graph ended without an exit")


def _has_room(frames: int) -> bool:
    try:
        return frames == 0 or _has_room(frames - 1)
    except RecursionError:
        return False


class Interpreter:
    def __init__(self, values: dict[Value, Any], functions: Sequence[Function] = ()) -> None:
        self.values, self.functions = values, functions
        self.polls = 0

    def get(self, value: Value) -> Any:
        return value.value if isinstance(value, Const) else self.values[value]

    def sizes(self, sizes: Sequence[shapes.Size]) -> list[int]:
        return [shapes.evaluate(size, self.get) for size in sizes]

    def operands(self, values: Sequence[Value]) -> list[Any]:
        return [np.asarray(self.get(value), value.dtype) for value in values]

    def bind(self, targets: Sequence[Value], values: Sequence[Any]) -> None:
        self.values.update(zip(targets, values, strict=True))

    def leave(self, node: Node, *extra: Any) -> Left:
        assert node.snapshot is not None
        return Left((node.snapshot.exit, *map(self.get, node.snapshot.values), *extra))

    def allocate(self, type_: ArrayType) -> Array:
        shape, strides = self.sizes(type_.shape), self.sizes(type_.strides)
        return np.ndarray(shape, type_.dtype, strides=[s * type_.dtype.itemsize for s in strides])

    def define(self, node: Node, data: Any) -> None:
        result = node.result
        if isinstance(result.type, ScalarType):
            self.values[result] = functions.boxed(data, result.type)
        else:
            self.values[result] = array = self.allocate(result.array)
            array[...] = data

    def run(self, region: Region) -> Node | None:
        """Run a region, and return the jump that ended it."""
        for node in region.nodes:
            if isinstance(node, ops.Jump):
                return node
            if jump := getattr(self, f"run_{node.op}")(node):
                return jump
        return None

    def carried(self, jump: Node) -> list[Any]:
        return [self.get(arg) for arg in jump.args]

    # Control

    def finish(self, node: Node, jump: Node | None) -> Node | None:
        assert jump is not None
        if jump.target is not node:
            return jump
        self.bind(node.results, self.carried(jump))
        return None

    def run_block(self, node: ops.Block) -> Node | None:
        return self.finish(node, self.run(node.body))

    def run_if(self, node: ops.If) -> Node | None:
        return self.finish(node, self.run(node.regions[0 if self.get(node.condition) else 1]))

    def run_loop(self, node: ops.Loop) -> Node | None:
        body = node.body
        jump: Node = node
        while True:
            self.bind(body.params, self.carried(jump))
            ended = self.run(body)
            if ended is None or ended.target is not node or isinstance(ended, ops.Break):
                return self.finish(node, ended)
            jump = ended

    def run_for(self, node: ops.For) -> Node | None:
        (body,), (count, *carried) = node.regions, self.carried(node)
        for index in range(count):
            self.bind(body.params, [index, *carried])
            jump = self.run(body)
            if jump is None or jump.target is not node or isinstance(jump, ops.Break):
                return self.finish(node, jump)
            carried = self.carried(jump)
        self.bind(node.results, carried)
        return None

    def run_forall(self, node: ops.Forall) -> None:
        (body,), totals = node.regions, self.operands(node.inits)
        # Backwards, so that a wrong claim of independence shows.
        for index in reversed(range(self.get(node.count))):
            self.bind(body.params, [index])
            jump = self.run(body)
            assert jump is not None and jump.target is node
            steps = zip(node.reductions, totals, self.operands(jump.args), strict=True)
            totals = [functions.evaluate(fn, [a, b], a.dtype) for fn, a, b in steps]
        for result, total in zip(node.results, totals, strict=True):
            assert isinstance(result.type, ScalarType)
            self.values[result] = functions.boxed(total, result.type)

    def run_exit(self, node: ops.Exit) -> None:
        raise self.leave(node)

    run_return = run_exit

    def run_call(self, node: ops.Call) -> None:
        callee = self.functions[node.callee]
        inputs = dict(zip(callee.inputs, self.carried(node), strict=True))
        outcome = interpret(inputs, callee.prologue, callee.body, functions=self.functions)
        assert outcome is not None
        if outcome[0] == ops.RETURNED:
            return self.bind(node.results, outcome[1:])
        if type(inner := outcome[-1]) is _Unwound:
            inner.append(outcome[:-1])
            raise self.leave(node, inner)
        raise self.leave(node, _Unwound([outcome]))

    def run_call_back(self, node: ops.CallBack) -> None:
        callee, shared = self.functions[node.callee], list(map(self.get, node.shared))
        length = self.get(node.lengths[-1])

        def callback(*arguments: Any) -> Any:
            outputs = [np.empty(length)] if length >= 0 else []
            inputs = dict(zip(callee.inputs, (*arguments, *outputs, *shared), strict=True))
            outcome = interpret(inputs, callee.prologue, callee.body, functions=self.functions)
            if not outcome or outcome[0] != ops.RETURNED:
                raise Left(outcome)
            return (*outputs, *outcome[1:])[0]

        self.run_routine(node, node.routine.changed(args=(callback, *node.routine.args)))

    def run_has_room(self, node: ops.HasRoom) -> None:
        # A call takes more of the interpreter's own frames than of Python's.
        self.values[node.result] = _has_room(_SPARE_FRAMES)

    def run_unreachable(self, node: ops.Unreachable) -> None:
        raise InvalidGraph("reached an `unreachable` node")

    def run_check(self, node: ops.Check) -> None:
        if not self.get(node.condition):
            raise self.leave(node)

    def run_guard(self, node: ops.Guard) -> None:
        if not self.get(node.condition):
            raise Left(None)

    def run_checkpoint(self, node: Node) -> None:
        pass

    def run_poll_due(self, node: ops.PollDue) -> None:
        # Often, so that the tests of a pass take its rare path too.
        self.polls += 1
        self.values[node.result] = self.polls % 3 == 0

    run_abandon = run_checkpoint

    def run_is_published(self, node: ops.IsPublished) -> None:
        self.values[node.result] = False

    def run_progress(self, node: ops.Progress) -> None:
        self.values[node.result] = 0

    def run_free(self, node: ops.Free) -> None:
        del self.values[node.value]

    # Scalars

    def run_scalar(self, node: Node) -> None:
        operands = self.operands(node.args)
        self.define(node, functions.evaluate(node.attrs["fn"], operands, node.result.dtype))

    run_map = run_scalar

    def run_size(self, node: ops.Polynomial) -> None:
        total = 0
        for coefficient, positions in node.terms:
            for position in positions:
                coefficient *= int(self.get(node.args[position]))
            total += coefficient
        self.values[node.result] = (total + 2**63) % 2**64 - 2**63

    def run_table(self, node: ops.Table) -> None:
        self.define(node, node.values[self.get(node.index)])

    def run_extent(self, node: ops.Extent) -> None:
        self.values[node.result] = self.get(node.array).shape[node.axis]

    def run_stride(self, node: ops.Stride) -> None:
        array = self.get(node.array)
        self.values[node.result] = array.strides[node.axis] // array.itemsize

    def run_undef(self, node: ops.Undef) -> None:
        self.values[node.result] = None

    # Arrays

    def run_empty(self, node: ops.Empty) -> None:
        self.values[node.result] = array = self.allocate(node.result.array)
        if node.zeroed:
            array[...] = 0

    def run_fill(self, node: ops.Fill) -> None:
        self.define(node, self.get(node.value))

    def run_iota(self, node: ops.Iota) -> None:
        indices = np.indices(self.sizes(node.result.shape), sparse=True)
        self.define(node, indices[node.axis])

    def run_reduce(self, node: ops.Reduce) -> None:
        fn, x = node.fn, self.get(node.source)
        start = functions.identity_of(fn, x.dtype)
        with np.errstate(all="ignore"):
            self.define(node, getattr(np, fn).reduce(x, node.axes, x.dtype, initial=start))

    def run_scan(self, node: ops.Scan) -> None:
        ufunc, x = getattr(np, node.fn), self.get(node.source)
        with np.errstate(all="ignore"):
            self.define(node, ufunc.accumulate(x, node.axis, x.dtype))

    def run_gather(self, node: Node) -> None:
        x, *indices = self.carried(node)
        self.define(node, x[tuple(indices)])

    run_load = run_gather

    def run_concat(self, node: ops.Concat) -> None:
        self.define(node, np.concatenate(self.carried(node), node.axis))

    def run_nonzero(self, node: ops.Nonzero) -> None:
        self.define(node, np.flatnonzero(self.get(node.mask)))

    def run_matmul(self, node: ops.Matmul) -> None:
        with np.errstate(all="ignore"):
            left, right = self.carried(node)
            if node.is_narrow:
                left, right = (x.astype(computed_dtype(node.result.dtype)) for x in (left, right))
            product = np.matmul(left, right)
            if node.absorbing is not None:
                for *item, row in zip(*np.nonzero(np.isnan(product).any(-1)), strict=True):
                    factors = left[(*item, row)][:, None], right[tuple(item)]
                    is_zero = factors[node.absorbing] == 0
                    product[(*item, row)] = np.where(is_zero, 0, np.multiply(*factors)).sum(0)
            self.define(node, product)

    def run_arg_reduce(self, node: ops.ArgReduce) -> None:
        search = np.argmax if node.fn == "maximum" else np.argmin
        axis = node.axes[0] if len(node.axes) == 1 else None
        self.define(node, search(self.get(node.source), axis))

    def run_insertion_points(self, node: ops.InsertionPoints) -> None:
        table, keys = self.operands([node.table, node.keys])
        self.define(node, np.searchsorted(table, keys, "right" if node.right else "left"))

    def run_order_statistics(self, node: ops.OrderStatistics) -> None:
        ordered = np.moveaxis(np.sort(self.get(node.lines)), -1, 0)
        ranks = self.get(node.low), self.get(node.high), -1
        self.bind(node.results, [ordered[rank].copy() for rank in ranks])

    def run_offer(self, node: ops.Offer) -> None:
        self.values[node.result] = False

    def run_probe(self, node: ops.Probe) -> None:
        raise InvalidGraph("a `probe` has no elements")

    def run_view(self, node: Node) -> None:
        type_ = node.result.array
        (offset,), root = self.sizes([type_.offset]), self.get(node.result.root)
        shape, strides = self.sizes(type_.shape), self.sizes(type_.strides)
        view = window(root, type_.dtype, offset, shape, strides, type_.writeable)
        self.values[node.result] = view

    run_strided = run_view

    def run_put(self, node: ops.Put) -> None:
        x, value, *indices = self.carried(node)
        x[tuple(indices)] = value

    def run_store(self, node: ops.Store) -> None:
        destination, source, *mask = self.carried(node)
        np.copyto(destination, np.copy(source), "unsafe", *map(np.copy, mask))

    def run_scatter(self, node: ops.Scatter) -> None:
        destination, *rest = self.carried(node)
        source, *indices = (np.array(x).ravel() for x in np.broadcast_arrays(*rest))
        if node.fn is None:
            destination[tuple(indices)] = source
        else:
            with np.errstate(all="ignore"):
                getattr(np, node.fn).at(destination, tuple(indices), source)

    def element(self, node: Node, further: int = 0) -> Array:
        array, offset = node.args[:2]
        root, position = self.get(array.root), int(self.get(offset)) + further
        if array.dtype == root.dtype and root.flags.c_contiguous:
            if not 0 <= position < root.size:
                raise InvalidGraph(f"offset {position} is outside an array of {root.size} elements")
        return window(root, array.dtype, position, (), (), True)

    def run_load_at(self, node: ops.LoadAt) -> None:
        if bits := node.bits:
            word = sum(bool(self.element(node, k)) << k for k in range(bits))
            self.define(node, np.uint64(word).view(np.int64))
        else:
            self.define(node, self.element(node))

    def run_store_at(self, node: ops.StoreAt) -> None:
        self.element(node)[...] = self.get(node.value)

    # Python objects

    def has_type(self, data: Any, value: Value) -> bool:
        type_ = value.type
        if isinstance(type_, ScalarType):
            return scalar_type_of(data) == type_
        if not isinstance(type_, ArrayType):
            return type_.cls is None or type(data) is type_.cls
        if not can_hold(data) or data.dtype != type_.dtype or data.ndim != type_.ndim:
            return False

        def known(symbol: Value) -> Any:
            if isinstance(symbol.node, ops.Extent) and symbol.node.array is value:
                return data.shape[symbol.node.axis]
            return self.get(symbol)

        if type_.writeable and not data.flags.writeable:
            return False
        if tuple(shapes.evaluate(extent, known) for extent in type_.shape) != data.shape:
            return False
        return not data.size or all(
            extent < 2 or shapes.evaluate(stride, known) * data.itemsize == step
            for extent, stride, step in zip(data.shape, type_.strides, data.strides, strict=True)
        )

    def run_unbox(self, node: ops.Unbox) -> None:
        data = self.get(node.source)
        if not self.has_type(data, node.result):
            raise self.leave(node)
        self.values[node.result] = data

    def run_extern(self, node: ops.Extern) -> None:
        self.run_routine(node, node.routine)

    def run_routine(self, node: ops.Extern, routine: Routine) -> None:
        try:
            returned = routine(*self.carried(node))
        except BaseException as error:
            replays = routine.pure or routine.replays
            if replays and not isinstance(error, Exception):
                raise
            raise (self.leave(node) if replays else self.leave(node, error)) from None
        results = returned if len(node.results) > 1 else [returned][: len(node.results)]
        if len(results) != len(node.results) or not all(map(self.has_type, results, node.results)):
            if routine.pure:
                raise self.leave(node)
            raise InvalidGraph(f"{routine.name} did not return its declared type")
        self.bind(node.results, results)
