"""The routines that make, read and change Python's own objects."""

from __future__ import annotations

import enum
from typing import Any, TypeAlias

from framejit.ir.routines.base import Constructor, Harmless, Mutator, Operand, Routine
from framejit.ir.types import ArrayType, DType, ScalarType, Type


class NewObject(Constructor, Harmless):
    keeps = only_holds = True


class NewTuple(NewObject):
    """Of its operands."""

    native_times = 10, 30


class NewNamedTuple(NewObject):
    """`(cls, *items)`"""

    native_times = 250, 50


class NewList(NewObject):
    """Of its operands."""

    native_times = 10, 40


class NewChoice(NewObject):
    """`(tag, *options)`: the option at that position."""

    native_times = 0, 15


class NewBlank(NewObject):
    """`(cls)`: an instance, a dict or a set with nothing in it."""

    native_times = 150, 50


class NewInstance(NewObject):
    """`(cls, name, value, name, value, ...)`"""

    slots: tuple[bool, ...]  # whether each field is one
    native_times = 250, 70


class NewMethod(NewObject):
    """`(function, instance)`"""

    native_times = 10, 30


class NewIterator(NewObject):
    """`(dict or set, 0 for its keys, 1 for its values or 2 for its items)`"""

    native_times = 10, 40


class NewByBuiltin(NewObject):
    """Its function is written in C, and fails only for lack of memory."""

    native_times = 20, 60


class NewLetter(NewObject):
    """`(code point)`, which is in range."""

    native_times = 20, 8


class NewSubstring(NewObject):
    """`(string or bytes, start, length or None for all of it)`"""

    native_times = 20, 20


class NewText(NewObject):
    """`(function, *values)`: the string that a pure function makes of plain data."""

    keeps = only_holds = False


class NewBuiltinText(NewText):
    """Its function is written in C."""

    native_times = 20, 60


class ContainerAccess(Routine):
    """Of the container or instance that is its first operand."""

    container: type
    keeps = only_holds = True


class Length(ContainerAccess, Harmless):
    native_times = 5, 1
    likely: int | None = None  # a power of two near the lengths that were seen


class ChangeContainer(ContainerAccess, Mutator): ...


class Append(ChangeContainer):
    """To a list. It runs none of the user's code, and fails only for lack of memory."""

    native_times = 25, 20


class MoveItems(ChangeContainer):
    """By a list's method that drops none, and fails only for lack of memory."""

    native_times = 20, 50


class TextAccess(Routine):
    """Of the string or bytes that is its first operand."""

    only_holds = True
    native_times = 25, 4


class TextLength(TextAccess): ...


class CodePoint(TextAccess):
    """At an index that is in range and not negative."""


def fits_a_word(type_: Type) -> bool:
    if isinstance(type_, ScalarType):
        return type_.dtype.itemsize <= 8 and type_.dtype.kind != "c"
    return not isinstance(type_, ArrayType)


class HeapAccess(ContainerAccess):
    """Leaves, with nothing changed, where CPython would raise or would run the user's code.

    Each operand `fits_a_word`. Among the arguments, a key may be a tuple of operands, and a list
    `[tag, *options]` stands for one of its options. So neither is boxed unless it has to be.
    """

    replays = True

    def __call__(self, *operands: Any) -> Any:
        return self.function(*(_word(item, operands) for item in self.args))


def _word(item: Any, operands: tuple[Any, ...]) -> Any:
    if type(item) is Operand:
        return operands[item.position]
    parts = tuple(_word(part, operands) for part in item)
    return parts if type(item) is tuple else parts[1 + parts[0]]


class HeapRead(HeapAccess, Harmless):
    """An object that it gives may be absent, which only `Unpack` can tell."""


class HeapWrite(HeapAccess, ChangeContainer): ...


class NeedsLayout(HeapAccess):
    """Its Python call goes through the whole container, or can only leave. So it is worth compiling
    only where objects are read in place."""


class Searching(NeedsLayout):
    """Compares items that only a look at all of them can show to be plain data."""


class FieldAccess(HeapAccess):
    """`(instance, its class, name, ...)`, of its own attribute."""

    is_slot: bool


class GetField(FieldAccess, HeapRead):
    native_times = 15, 2


class SetField(FieldAccess, HeapWrite):
    native_times = 20, 8


class CountAttributes(HeapRead):
    """Those in an instance's `__dict__`."""

    native_times = 0, 4


class GetItem(HeapRead):
    """`(sequence, index)`. Here and below, an index is not negative."""

    native_times = 25, 2


class GetLetter(GetItem):
    """`(tuple of letters, code point)`. It cannot fail, and a join would have no step to replay."""

    replays = False
    native_times = 0, 5


class SetItem(HeapWrite):
    native_times = 25, 8


class DropItem(HeapWrite):
    native_times = 30, 10


class AppendRight(HeapWrite):
    """To a deque, from whose other end an item may fall."""

    native_times = 25, 20


class AppendLeft(HeapWrite):
    native_times = 25, 20


class ElementAccess(NeedsLayout):
    """`(bytearray or array, its type code, index, ...)`, for a scalar of that code's dtype.

    It leaves while the memory is exported, since an array of the graph may then lie in it.
    """


class GetElement(ElementAccess, HeapRead):
    native_times = 30, 2


class SetElement(ElementAccess, HeapWrite):
    native_times = 40, 2


class GetSlice(HeapRead, NewObject):
    """`(sequence, start, stop, step)`"""

    native_times = 40, 40


class SetSlice(HeapWrite):
    """`(sequence, start, stop, step, new items or None to delete)`"""

    native_times = 30, 60


class Find(Searching, HeapRead):
    """`(sequence, whether to count, item)`: its first index or else the length, or its count."""

    native_times = 60, 60


class Compare(Searching, HeapRead):
    """`(list or tuple, another, the operator's number in C)`"""

    native_times = 30, 20


class CompareSets(Compare):
    """The number after the operators' asks whether the two are disjoint."""


class Touches(enum.IntFlag):
    """What a built-in does to its operands' items, by which it could run the user's code."""

    NOTHING = 0
    HASHES = 1  # hashes and compares them
    REPLACES = 2  # drops or changes those entries of the first operand that the others have too
    EMPTIES = 4  # may drop any item of the first
    PUSHES_OUT = 8  # extends a deque, which may be bounded
    COUNTS = 16  # adds to the values that it replaces
    CONVERTS = 32  # takes those of the last as C numbers
    MERGES = 64  # puts all those of the others in one table


class BuiltinCall(HeapAccess):
    """Of a function in C, on operands whose exact classes have no methods in Python."""

    touches = 0
    native_times = 15, 80


class BuiltinRead(BuiltinCall, HeapRead, NewObject): ...


class BuiltinWrite(BuiltinCall, HeapWrite): ...


class LetGo(NeedsLayout, HeapRead):
    """Of objects that are each to lose a reference. It leaves if a finaliser would then run."""

    native_times = 0, 30


class LookUp(HeapRead):
    """`(dict, key)`"""

    native_times = 45, 20


class HasKey(HeapRead):
    native_times = 45, 20


class SetEntry(HeapWrite):
    native_times = 45, 30


class AddKey(HeapWrite):
    native_times = 45, 50


class DropKey(HeapWrite):
    """Of a dict or a set, if it is there."""

    native_times = 30, 50


class Recall(HeapRead):
    """`(memo, key)`, of a function under `lru_cache`. What it finds is then the newest entry, and
    would be so again if CPython were to repeat the call."""

    native_times = 70, 20


class Tally(HeapWrite):
    """`(memo, whether to count a hit and not a miss)`"""

    native_times = 20, 3


class Remember(HeapWrite):
    """`(memo, key, result)`, which may push out the oldest entry."""

    native_times = 45, 60


class Peek(NeedsLayout, HeapRead):
    """`(iterator, whether to give the value and not the key, whether it yields both)`"""

    native_times = 10, 8


class PeekDeque(Peek): ...


class PeekEnd(NeedsLayout, HeapRead):
    """`(dict or set, whether to give the value, last)`, of what `popitem` or `pop` would take."""

    native_times = 10, 8


class Advance(HeapWrite):
    native_times = 0, 10


class HeapPush(Searching, HeapWrite):
    native_times = 80, 60


class HeapPop(Searching, HeapWrite):
    native_times = 150, 100


class HeapReplace(Searching, HeapWrite):
    native_times = 150, 100


class Heapify(Searching, HeapWrite):
    native_times = 300, 300


class Bisect(Searching, HeapRead):
    """`(list, whether to go right of equal items, low, high, item)`"""

    native_times = 100, 60


class SortBy(Searching, HeapWrite):
    """`(list, list of keys, reverse)`"""

    native_times = 0, 1000


class IsSame(Routine):
    """`is`, of two objects."""

    native_times = 10, 1
    only_holds = True


class Sole(enum.IntEnum):
    """The alternatives of a pattern that need no operand. A position is never one of these."""

    ABSENT = -1
    NONE = -2
    TEXT = -3
    ANY = -4
    BYTES = -5


# An int is the position of the operand that is an object's class. A tuple has its fields beside it,
# and whether it is itself a result, before them. An `Operand` is that very object, and no result.
Alternative: TypeAlias = "ScalarType | Sole | Operand | int | tuple[int, list[Pattern], bool]"
Pattern: TypeAlias = "list[Alternative]"


def payload_dtypes(pattern: Pattern) -> list[DType]:
    return list(dict.fromkeys(each.dtype for each in pattern if isinstance(each, ScalarType)))


class Unpack(Routine):
    """`(object, *classes, *excluded)`. It leaves unless the object fits the pattern.

    The results are the scalars and objects in it. Several alternatives give a tag, a payload for
    each dtype, and then the results of those that are not scalars.
    """

    pattern: Pattern
    native_times = 5, 2
    excluded = 0  # how many operands, at the end, are objects that it must not give
    only_holds = True


class Act(enum.IntEnum):
    """What an object op does. That says for which operands it is inert: see `inert_ops.c`."""

    APPLY = 0  # calls a function that only computes, if it is given plain data
    UPDATE = 1  # the same, but it would change a list that comes first
    LOOK = 2  # calls a function that asks about its first operand, and not about what that holds
    ITEM = 3  # subscripts
    TRUTH = 4
    METHOD = 5  # calls the first operand's method, whose name takes the function's place
    CALL = 6  # calls what the tracer knows nothing of
    OPAQUE_CALL = 7  # is never inert
    NEXT = 8
    UNPACK = 9


class Reach(enum.IntEnum):
    """How far an object op may go. Rather than go further, it leaves with nothing changed."""

    PURE = 0  # it is inert, and changes nothing
    INERT = 1  # it runs no Python code, and changes nothing but an iterator or a file's position
    ANYTHING = 2


class ObjectOp(Routine):
    """`(function, *arguments, *frames)`: an instruction that the C API carries out.

    The results are whether the guards still hold, whether it gave something (or with `gives_truth`,
    something true), and the objects that it gave. It leaves by one snapshot, from just before the
    instruction, with or without an exception. Arguments are as for a `HeapAccess`. A frame is a
    function, its code or None, and an offset, for Python code that asks who has called it.
    """

    MOST_ARGUMENTS = 16
    TIMES_IN_PYTHON = -300, 500  # if it runs Python code, after which the guards are tried again
    pure = False
    act: Act
    reach: Reach
    argument_count: int
    gives_truth = False
    keywords: tuple[str, ...] | None = None  # the names of the last arguments
    modules: frozenset[str] | None = None  # whose Python functions a CALL may call
    native_times = -50, 300

    def __call__(self, *operands: Any) -> Any:
        parts = (_word(item, operands) for item in self.args[: 1 + self.argument_count])
        return self.function(self, *parts)


class PureObjectOp(ObjectOp, Harmless):
    replays = True
    native_times = -15, 60


class Print(Routine):
    pure = False
