"""Built-in iterators over ranges, sequences and arrays, with `enumerate` and `zip` on top.

Each knows how many items it has left and can skip ahead by a symbolic count, which is all that a
rolled `for` loop needs. Everything else that can be iterated is a generator (see `polyfills`).
"""

from __future__ import annotations

import operator

import numpy as np

from framejit.frameeval.resume import rebuilding
from framejit.frameeval.tracer import heap, limits, variables
from framejit.frameeval.tracer.data_model import Model, Object, model, model_of
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values import range_arithmetic
from framejit.frameeval.tracer.variables import Obj, Outside, Union, Var, Vars
from framejit.guards.sources import EMPTY
from framejit.ir.builder import MAX_EXTENT
from framejit.shapes import Size

# Stands for the class of a new iterator, which depends on what it iterates over. The entry
# keeps it from passing for a plain class, whose instances the graph could make.
_SOME_ITERATOR = type("iterator", (), {"__del__": None})
_LIST_ITERATOR = type(iter([0]))


class Indexed(Model):
    """A container whose items a `Cursor` fetches by their positions."""

    is_resizable = False  # whether its iterators have to notice a change in its size

    def count(self, t: Trace) -> Size:
        raise NotImplementedError

    def item_at(self, t: Trace, position: Size) -> Var:
        """The item at an index that is known to be in range."""
        raise NotImplementedError

    def known_items(self, t: Trace) -> Vars | None:
        """All its items, if the tracer holds them one by one."""
        return None

    def holds_objects(self, t: Trace) -> bool:
        """Whether a rolled loop could not select its items."""
        return False

    def end(self, t: Trace, count: Size) -> Size:
        """Where an iterator stops now, that started when there were so many items."""
        return count

    def is_worklist(self, t: Trace) -> bool:
        """Whether a loop over it is expected to add to it, so that its trips cannot be counted."""
        return False

    def length(self, t: Trace) -> Result:
        return t.integer(self.count(t))

    def truth(self, t: Trace) -> Result:
        return variables.plain(t.b.compare("greater", self.count(t), 0))

    def is_plain_iterable(self, t: Trace) -> bool:
        return True

    def iterate(self, t: Trace, backwards: bool = False) -> Obj:
        count = self.count(t)
        if backwards:
            return new_iterator(t, Cursor(self.var, t.integer(count - 1), -1, -1))
        return new_iterator(t, Cursor(self.var, 0, t.integer(count), 1))


class View(Indexed):
    """A compound whose first part is a dict or a set, and whose items are that one's."""

    is_resizable = True


class Iterator(Object):
    """One from outside has a `Progress` only once a loop has adopted it."""

    def python_class(self) -> type | None:
        return None if self.source is None else self.cls

    def is_plain_iterable(self, t: Trace) -> bool:
        return is_iterator(t, self)

    def iterate(self, t: Trace, backwards: bool = False) -> Obj:
        return self if is_iterator(t, self) and not backwards else super().iterate(t)

    def loop_iterator(self, t: Trace) -> Result:
        return self

    def search(self, t: Trace, wanted: Var) -> Result:
        heap.leave_nan(t, wanted)
        return super().search(t, wanted)


class Progress(variables.Contents):
    """How far an iterator has come."""

    def remaining(self, t: Trace) -> Size | None:
        """The number of items left, which may be negative, or None if there is no simple answer."""
        raise NotImplementedError

    def advanced(self, t: Trace, obj: Obj, count: Size) -> variables.Heap:
        """The contents of the iterator, and of those under it, after that many more items."""
        raise NotImplementedError

    def next_item(self, t: Trace, obj: Obj, certain: bool) -> Var:
        raise NotImplementedError

    def finish(self, t: Trace, obj: Obj) -> None:
        """It has been asked for an item after its last."""

    def _inner(self, t: Trace) -> list[Progress]:
        return [progress(t, part) for part in self.parts if isinstance(part, Obj)]

    def is_over_objects(self, t: Trace) -> bool:
        """Whether it goes through a Python container whose items a rolled loop could not select."""
        return any(inner.is_over_objects(t) for inner in self._inner(t))

    def is_over_numbers(self, t: Trace) -> bool:
        """Whether a rolled loop could select its items all the same, though they are few."""
        return all(inner.is_over_numbers(t) for inner in self._inner(t))

    def require_unchanged(self, t: Trace) -> None:
        """Check that no container has changed its size in a way that its iterator would notice."""
        for inner in self._inner(t):
            inner.require_unchanged(t)


class Stepping(Progress):
    """Its last three parts are a position, a stop and a step."""

    def bounds(self, t: Trace) -> tuple[Size, Size, Size]:
        position, stop, step = map(t.size, self.parts[-3:])
        return position, stop, range_arithmetic.unit_pinned(t, step)

    def item_at(self, t: Trace, position: Size) -> Var:
        return t.integer(position)

    def remaining(self, t: Trace) -> Size | None:
        return range_arithmetic.count(t, *self.bounds(t))

    def advanced(self, t: Trace, obj: Obj, count: Size) -> variables.Heap:
        *others, position, stop, step = self.parts
        moved = t.integer(t.size(position) + count * t.size(step))
        return {obj: self.from_parts(self.static, (*others, moved, stop, step))}

    def next_item(self, t: Trace, obj: Obj, certain: bool) -> Var:
        position, stop, step = self.bounds(t)
        self.require_unchanged(t)
        ascends = range_arithmetic.ascends(t, step)
        more = t.b.compare("less" if ascends else "greater", position, stop)
        if certain:
            t.b.assume(more)
        elif not t.decide(variables.plain(more)):
            self.finish(t, obj)
            return EMPTY
        item = self.item_at(t, position)
        t.update(obj, self.advanced(t, obj, 1)[obj])
        return item


class Counter(Stepping):
    """Over a range. Its position is its next item."""

    origin: Outside | None  # of one from outside: the value that its index counts from
    position: Var
    stop: Var
    step: Var

    def construction(self) -> variables.Application:
        return variables.Application(iter, (variables.Application(range, self.parts),))

    def restoration(self, obj: Obj) -> variables.Application:
        distance = variables.Application(operator.sub, (self.position, self.origin))
        index = variables.Application(operator.floordiv, (distance, self.step))
        return variables.Application(vars(obj.cls)["__setstate__"], (obj, index))


class Exhausted(Stepping):
    """A `Cursor` that has let go of its container."""

    container: type
    is_reversed: bool
    position: Var
    stop: Var
    step: Var

    def keeps_class(self) -> bool:
        return self._place() is not None

    def construction(self) -> variables.Application:
        return variables.Application(rebuilding.exhausted, (self._place() or 0, self.is_reversed))

    def _place(self) -> int | None:
        classes = enumerate(map(type, rebuilding.EMPTY_CONTAINERS))
        return next((k for k, cls in classes if issubclass(self.container, cls)), None)


class Cursor(Stepping, made_by=rebuilding.cursor):
    """Over something `Indexed`. Its position is its next index."""

    sequence: Var
    position: Var
    stop: Var
    step: Var

    def restoration(self, obj: Obj) -> variables.Application:
        move = vars(obj.cls).get("__setstate__", rebuilding.skip_to)
        if obj.cls is _LIST_ITERATOR:
            move = rebuilding.move_cursor
        return variables.Application(move, (obj, self.position))

    @property
    def subjects(self) -> Vars:
        return (self.sequence,)

    def _container(self) -> Indexed:
        if not isinstance(container := model_of(self.sequence), Indexed):
            detail = "Which container an iterator goes through depends on the data"
            refuse(detail, "opaque-iterator")
        return container

    def bounds(self, t: Trace) -> tuple[Size, Size, Size]:
        position, stop, step = super().bounds(t)
        if step == 1 and isinstance(self.sequence, Indexed | variables.Reference):
            stop = self._container().end(t, stop)
        return position, stop, step

    def remaining(self, t: Trace) -> Size | None:
        is_list = isinstance(self.sequence, Obj | variables.Reference)
        return None if is_list and self._container().is_worklist(t) else super().remaining(t)

    def item_at(self, t: Trace, position: Size) -> Var:
        return self._container().item_at(t, position)

    def finish(self, t: Trace, obj: Obj) -> None:
        # A list may grow again, but a range stays finished.
        cls = t.class_of(self.sequence)
        if cls is list and (obj.source is not None or variables.same(self.step, 1)):
            t.update(obj, Cursor(self.sequence, rebuilding.FINISHED, self.stop, self.step))
        elif obj.source is None and cls not in (range, np.flatiter):
            t.update(obj, Exhausted(cls, variables.same(self.step, -1), 0, 0, 1))

    def is_over_objects(self, t: Trace) -> bool:
        return type(self.sequence) is Union or self._container().holds_objects(t)

    def is_over_numbers(self, t: Trace) -> bool:
        if not self.is_over_objects(t):
            return True
        items = None if type(self.sequence) is Union else self._container().known_items(t)
        examples = (item.example if type(item) is Outside else item for item in items or [None])
        if t.heap_types.is_object_code:
            return len(shapes := set(map(_shape_in_numbers, examples))) == 1 and None not in shapes
        return all(variables.is_scalar(x) or variables.is_scalar_union(x) for x in examples)

    def require_unchanged(self, t: Trace) -> None:
        if (container := self._container()).is_resizable:
            (position, stop, step), count = self.bounds(t), container.count(t)
            test = ("equal", stop, count) if step == 1 else ("less", position, count)
            t.expect(*test, "a container keeps its size while it is iterated")


def _shape_in_numbers(var: Var) -> int | None:
    """0 for a number, the length of a tuple of them, and otherwise None."""
    if type(var) is not tuple:
        return 0 if variables.is_scalar(var) or variables.is_scalar_union(var) else None
    return len(var) if var and all(_shape_in_numbers(x) == 0 for x in var) else None


class Enumerate(Progress):
    cls = enumerate
    replaces_object = True  # since a real one cannot be moved on
    inner: Var
    count: Var

    def remaining(self, t: Trace) -> Size | None:
        return progress(t, self.inner).remaining(t)

    def advanced(self, t: Trace, obj: Obj, count: Size) -> variables.Heap:
        changed = advanced(t, self.inner, count)
        return changed | {obj: Enumerate(self.inner, t.integer(t.size(self.count) + count))}

    def next_item(self, t: Trace, obj: Obj, certain: bool) -> Var:
        if (item := next_item(t, self.inner, certain)) is EMPTY:
            return EMPTY
        t.update(obj, Enumerate(self.inner, t.integer(t.size(self.count) + 1)))
        return self.count, item

    def finish(self, t: Trace, obj: Obj) -> None:
        finish_outside(t, self.inner)


class Zip(Progress):
    is_strict: bool
    is_private: bool  # whether nothing else can see the inner iterators
    iterators: Vars

    def construction(self) -> variables.Application:
        return variables.Application(rebuilding.zipped, (self.is_strict, *self.iterators))

    def remaining(self, t: Trace) -> Size | None:
        answers = [progress(t, inner).remaining(t) for inner in self.iterators]
        counts = [count for count in answers if count is not None]
        if not self.is_private or len(counts) < len(answers):
            return None
        least, *others = counts or [0]
        for count in others:
            if self.is_strict:
                t.expect("equal", least, count, "zip's arguments are equally long")
            else:
                least = t.b.size_function("minimum", least, count)
        return least

    def advanced(self, t: Trace, obj: Obj, count: Size) -> variables.Heap:
        heaps = [advanced(t, inner, count) for inner in self.iterators]
        return {key: contents for heap in heaps for key, contents in heap.items()}

    def next_item(self, t: Trace, obj: Obj, certain: bool) -> Var:
        found: list[Var] = []
        for inner in self.iterators:
            if (item := next_item(t, inner, certain)) is EMPTY:
                others = (next_item(t, other) is not EMPTY for other in self.iterators[1:])
                if self.is_strict and (found or any(others)):
                    will_raise("The arguments of a strict `zip` differ in length")
                return EMPTY
            found.append(item)
        return tuple(found) if found else EMPTY


def new_iterator(t: Trace, start: Progress) -> Iterator:
    return t.new(Iterator(_SOME_ITERATOR), start)


def is_iterator(t: Trace, var: Var) -> bool:
    return isinstance(var, Iterator) and isinstance(t.contents(var), Progress)


def progress(t: Trace, iterator: Var) -> Progress:
    contents = t.contents(iterator) if isinstance(iterator, Iterator) else None
    if not isinstance(contents, Progress):
        refuse("Which iterator the items come from depends on the data", "opaque-iterator")
    return contents


def advanced(t: Trace, iterator: Var, count: Size) -> variables.Heap:
    return progress(t, iterator).advanced(t, t.look_as(iterator, Obj), count)


def next_item(t: Trace, iterator: Var, certain: bool = False) -> Var:
    """The next item, or EMPTY. `certain` says that a rolled loop's count guarantees one."""
    return progress(t, iterator).next_item(t, t.look_as(iterator, Obj), certain)


def finish_outside(t: Trace, iterator: Var) -> None:
    """A rolled loop has taken the last item. Others can see whether it then asks for one more."""
    obj, state = t.look_as(iterator, Obj), progress(t, iterator)
    items = model_of(state.sequence) if isinstance(state, Cursor) else None
    may_grow = isinstance(items, Indexed) and items.is_resizable
    if obj.source is not None or may_grow or isinstance(state, Enumerate):
        state.finish(t, obj)


def _goes_through(t: Trace, var: Var, container: Obj) -> bool:
    if not is_iterator(t, var):
        return False
    if isinstance(state := progress(t, var), Cursor):
        is_view = isinstance(state.sequence, View)
        return container is (variables.children(state.sequence)[0] if is_view else state.sequence)
    return any(_goes_through(t, part, container) for part in state.parts)


def is_iterated(t: Trace, container: Obj) -> bool:
    """Whether an iterator that the program still has goes through this dict or set."""
    cursors = {obj for obj in t.state.heap if _goes_through(t, obj, container)}
    roots = [var for frame in t.state.frames for var in (*frame.locals, *frame.stack)]
    return bool(cursors) and not cursors.isdisjoint(t.reachable(t.state, roots))


def require_apart(t: Trace, iterable: Var, container: Obj) -> None:
    """Its items are to be added all at once, where CPython would add each as it comes."""
    if _goes_through(t, t.narrow(iterable), container):
        refuse(f"A `{container.cls.__name__}` is filled from its own iterator", "opaque-call")


def counts_safely(t: Trace, start: Var) -> bool:
    """Whether counting on from here, one by one, would take centuries to leave 64 bits."""
    is_low = t.b.compare("less_equal", t.size(start), MAX_EXTENT)
    return t.b.decide(is_low, True, "`enumerate` starts far from the largest int64")


def unpack(t: Trace, var: Var, expected: int | None = None) -> Vars:
    """All the items of a plain iterable. A count that depends on the data has to be `expected`."""
    iterable = model(t, var)
    if isinstance(iterable, Indexed) and (items := iterable.known_items(t)) is not None:
        return items
    iterator = iterable.iterate(t)
    count = progress(t, iterator).remaining(t)
    if count is None:
        found = []
        while (item := next_item(t, iterator)) is not EMPTY:
            found.append(item)
        return tuple(found)
    if not isinstance(count, int):
        if expected is None:
            t.prefer_unrolled(t.b.size_value(count))
            expected = int(t.b.static(count, "the number of items"))
        else:
            t.expect("equal", count, expected, "the number of items to unpack")
        count = expected
    if count > limits.VIRTUAL_ITEMS:
        refuse(f"{count} items are too many to unpack", "limit")
    return tuple(next_item(t, iterator, True) for _ in range(count))
