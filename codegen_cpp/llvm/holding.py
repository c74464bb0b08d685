"""What a graph holds at each access to Python's objects: the GIL, and which references.

An object that has been read from another stays alive until something is dropped, stored over or
collected. If all its uses come before that, it is *borrowed*, and is never counted.
"""

from __future__ import annotations

import collections
import itertools
from collections.abc import Iterator

from framejit import ir
from framejit.codegen_cpp.llvm.object_words import LAYOUTS
from framejit.ir import Graph, Node, Region, Value, routines
from framejit.ir.dataflow import regions_within

ROUTINES: dict[type, str] = {
    routines.GetItem: "fj_get_item",
    routines.GetLetter: "fj_get_item",
    routines.SetItem: "fj_set_item",
    routines.DropItem: "fj_drop_item",
    routines.Append: "fj_append",
    routines.AppendRight: "fj_append_right",
    routines.AppendLeft: "fj_append_left",
    routines.GetSlice: "fj_get_slice",
    routines.SetSlice: "fj_set_slice",
    routines.Find: "fj_find",
    routines.Compare: "fj_compare",
    routines.CompareSets: "fj_compare_sets",
    routines.PeekDeque: "fj_peek_deque",
    routines.PeekEnd: "fj_peek_end",
    routines.LetGo: "fj_let_go",
    routines.BuiltinRead: "fj_call_builtin",
    routines.BuiltinWrite: "fj_change_by_builtin",
    routines.NewBuiltinText: "fj_new_by_builtin",
    routines.NewByBuiltin: "fj_new_by_builtin",
    routines.MoveItems: "fj_move_items",
    routines.NewLetter: "fj_new_letter",
    routines.NewSubstring: "fj_new_substring",
    routines.GetField: "fj_read_field",
    routines.SetField: "fj_write_field",
    routines.CountAttributes: "fj_count_attributes",
    routines.LookUp: "fj_look_up",
    routines.HasKey: "fj_has_key",
    routines.SetEntry: "fj_set_entry",
    routines.AddKey: "fj_add_key",
    routines.DropKey: "fj_drop_key",
    routines.Recall: "fj_recall",
    routines.Tally: "fj_tally",
    routines.Remember: "fj_remember",
    routines.Peek: "fj_peek",
    routines.Advance: "fj_advance",
    routines.HeapPush: "fj_heap_push",
    routines.HeapPop: "fj_heap_pop",
    routines.HeapReplace: "fj_heap_replace",
    routines.Heapify: "fj_heapify",
    routines.Bisect: "fj_bisect",
    routines.SortBy: "fj_sort_by",
    routines.NewTuple: "fj_new_item",
    routines.NewChoice: "fj_new_item",
    routines.NewList: "fj_new_list",
    routines.NewIterator: "fj_iterate",
    routines.NewBlank: "fj_new_blank",
    routines.NewInstance: "fj_new_instance",
    routines.NewNamedTuple: "fj_new_named_tuple",
    routines.NewMethod: "fj_new_method",
}
_INLINE = routines.Length, routines.Unpack, routines.IsSame, routines.ElementAccess
_KEEP_THE_GIL = ir.PureScalar, ir.AtOffset, ir.AnyView, ir.Check, ir.Free, ir.Undef, ir.Terminator
_DROP_NOTHING = routines.Append, routines.Tally
# These drop an object only once they are done with their operands.
_DROP_LAST = (
    routines.SetField,
    routines.SetItem,
    routines.SetEntry,
    routines.AddKey,
    routines.DropItem,
    routines.DropKey,
    routines.Remember,
)


def is_object(value: Value) -> bool:
    return isinstance(value.type, ir.ObjectType)


def is_lowered(node: Node) -> bool:
    """Whether it is printed here, and so needs no site."""
    if isinstance(routine := ir.routine_of(node), routines.ObjectOp):
        return True
    if not LAYOUTS["objects_in_place"]:
        return False
    if isinstance(node, ir.Unbox):
        return node.result.is_scalar and isinstance(
            ir.routine_of(node.source.node), routines.HeapRead
        )
    if type(routine) not in ROUTINES and not isinstance(routine, _INLINE):
        return False
    return all(map(routines.fits_a_word, (value.type for value in node.args)))


def _needing_gil(region: Region, is_held: bool, found: set[Node]) -> bool:
    """Collect the accesses at which the GIL may have been let go. Gives whether it ends held."""
    stays = True
    for node in region.nodes:
        if is_lowered(node) or (isinstance(node, ir.Free) and is_object(node.value)):
            if not is_held:
                found.add(node)
            is_held = is_held or not isinstance(node, ir.Free)
        elif node.regions:
            is_loop = isinstance(node, ir.AnyLoop)
            kept = [_needing_gil(inner, is_held and not is_loop, found) for inner in node.regions]
            stays = stays and all(kept) and not is_loop
            is_held = is_held and all(kept) and not is_loop
        elif not isinstance(node, _KEEP_THE_GIL):
            is_held = stays = False
    return stays


def _lends(routine: ir.Routine | None) -> bool:
    return isinstance(routine, routines.HeapRead) and not isinstance(routine, routines.NewObject)


def _unpackings(graph: Graph, uses: collections.Counter[Value]) -> Iterator[tuple[Node, ir.Leaves]]:
    """The reads whose results are unpacked at once, and not used otherwise."""
    for region in regions_within(graph.body):
        nodes = [node for node in region.nodes if not isinstance(node, ir.Free)]
        for read, node in itertools.pairwise(nodes):
            unpacks = isinstance(node, ir.Unbox) or isinstance(ir.routine_of(node), routines.Unpack)
            if unpacks and is_lowered(node) and read.results == node.args[:1]:
                if _lends(ir.routine_of(read)) and uses[read.result] == 1:
                    assert isinstance(node, ir.Leaves)
                    yield read, node


class Holding:
    def __init__(self, graph: Graph) -> None:
        self.may_lack_gil: set[Node] = set()
        self.uses: collections.Counter[Value] = collections.Counter()
        self.unpacking: dict[Node, ir.Leaves] = {}  # by the read that it is printed with
        self.borrowed: set[Value] = set()
        self.has_accesses = any(map(is_lowered, graph.body.walk()))
        if any(isinstance(node, (ir.Extern, ir.Free)) for node in graph.body.walk()):
            _needing_gil(graph.body, False, self.may_lack_gil)
        if self.has_accesses:
            users = (node for node in graph.body.walk() if not isinstance(node, ir.Free))
            self.uses.update(value for node in users for value in node.uses())
            self.unpacking = dict(_unpackings(graph, self.uses))
        self.printed_early = set(self.unpacking.values())
        self._lasting = set(graph.inputs)  # which the caller holds, and what is inside its tuples
        self._arriving: dict[Node, set[Value]] = {}  # what is safe on all jumps to a node's end
        if self.has_accesses:
            self._borrow(graph.body, set())

    def _borrow(self, region: Region, safe: set[Value]) -> None:
        """`safe` has the borrowed objects that cannot have died on the way here."""
        for node in region.nodes:
            if isinstance(node, ir.Free):
                if node.value in self.borrowed or node.value in self._lasting:
                    safe.discard(node.value)
                else:
                    safe.clear()
            elif node not in self.printed_early and not isinstance(node, ir.PureScalar):
                self._pass(node, safe)
                if unpacking := self.unpacking.get(node):
                    self._pass(unpacking, safe)

    def _pass(self, node: Node, safe: set[Value]) -> None:
        is_quiet = _is_quiet(node)
        drops_last = is_lowered(node) and isinstance(ir.routine_of(node), _DROP_LAST)
        if not (is_quiet or drops_last or isinstance(node, ir.SerialLoop)):
            safe.clear()
        for value in node.uses():
            if value not in safe and value not in self._lasting:
                self.borrowed.discard(value)
        if not is_quiet:
            safe.clear()
        if isinstance(node, ir.Break):
            self._arriving[node.target] = self._arriving.get(node.target, safe) & safe
        elif node.regions:
            for inner in node.regions:
                self._borrow(inner, set(safe))
            safe &= self._arriving.get(node, set())
        elif is_quiet and is_lowered(node):
            objects = list(filter(is_object, node.results))
            self.borrowed.update(objects)
            is_unpack = isinstance(ir.routine_of(node), routines.Unpack)
            (self._lasting if is_unpack and node.args[0] in self._lasting else safe).update(objects)


def _is_quiet(node: Node) -> bool:
    """Whether it keeps the GIL, and neither drops an object nor can start the collector."""
    if not is_lowered(node):
        return isinstance(node, (*_KEEP_THE_GIL, ir.Block, ir.If))
    routine = ir.routine_of(node)
    if isinstance(routine, routines.LetGo | routines.CountAttributes):
        return False
    return routine is None or _lends(routine) or isinstance(routine, (*_INLINE, *_DROP_NOTHING))
