"""One namespace may be reached in several ways: as `p.x`, as `vars(p)["x"]`, or as a global.

The tracer has a variable for each way, and so a write by one could be missed by another. Guarding
every dict against every instance would slow all calls. But what is in registers has constant keys,
so only the holders of a name that is written need to be told apart, and most graphs have none.
"""

from __future__ import annotations

import types
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence

from framejit import ir
from framejit.frameeval.tracer import heap
from framejit.frameeval.tracer.path_state import Restart
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Obj, Outside, Site
from framejit.guards import _dispatch
from framejit.guards.conditions import Distinct, HasKeys, SameObject
from framejit.guards.sources import Attribute, Computed, Fixed, Global, Item, Source
from framejit.ir import Unsupported, routines

Holder = Obj | Outside
_EVERY_NAME = all  # in the place of a name, for a dict whose keys have been listed


def keep_apart(t: Trace, start: Site) -> None:
    """See that in the finished graph no namespace that is written has two variables."""
    nodes = heap.all_nodes(t)
    writes = [x for x in map(ir.routine_of, nodes) if isinstance(x, routines.ChangeContainer)]
    if not (t.written_names or writes):
        return
    held = [x for x in t.inputs.objects() if x.cls is not dict and _has_namespace(x.example)]
    holders = _holders_by_name(t)
    listed = holders.pop(_EVERY_NAME, {})
    for group in {tuple(holders[name] | listed): None for name in t.written_names}:
        _tell_apart(t, group, start)
    for cls in t.inputs.mutated:  # `Inputs.finish` has the guard for these.
        _require_apart(t, [obj for obj in held if obj.cls is cls], start)
    _beside_real_instances(t, nodes, holders, listed)
    changes_dict = any(issubclass(x.container, dict) for x in writes)
    _beside_real_dicts(t, [x for x in held if changes_dict or x.cls in t.inputs.mutated], start)


def _has_namespace(example: object) -> bool:
    cls = type(example)
    return cls.__dictoffset__ != 0 and cls is not types.FunctionType and not issubclass(cls, type)


def _holders_by_name(t: Trace) -> dict[Hashable, dict[Holder, None]]:
    """What is written has been fetched too, to see what it replaces."""
    found: dict[Hashable, dict[Holder, None]] = defaultdict(dict)
    for name, owner in _fetches(t):
        if owner is not None:
            known = t.inputs.interned.get(id(owner.example))
            is_known = isinstance(known, Obj) and owner in t.inputs.realised
            found[name][known if isinstance(known, Obj) and is_known else owner] = None
    return found


def _fetches(t: Trace) -> Iterator[tuple[Hashable, Outside | None]]:
    inputs = t.inputs

    def at(base: Source) -> Outside | None:
        return Outside(base, base.value) if isinstance(base, Fixed) else inputs.known(base)

    def owner(base: Source, is_dict: bool) -> Outside | None:
        found = at(base)
        if found and type(found.example) is types.ModuleType:
            return inputs.attribute(found, "__dict__")
        if found and (type(found.example) is dict if is_dict else _has_namespace(found.example)):
            return found
        return None

    for source in inputs.sources():
        match source:
            case Global(function, name) if name in t.written_names and (home := at(function)):
                yield name, inputs.attribute(home, "__globals__")
            case Item(Attribute(base, "__dict__"), str(name)) | Attribute(base, name):
                yield name, owner(base, False)
            case Item(base, str(name)):
                yield name, owner(base, True)
    for guard in inputs.guards:
        match guard:
            case HasKeys(source=Attribute(base, "__dict__") as source) if (
                at(source) not in inputs.realised
            ):
                yield _EVERY_NAME, owner(base, False)  # as when an instance is copied
            case HasKeys(source=source):
                yield _EVERY_NAME, owner(source, True)


def _source(holder: Holder) -> Source:
    assert holder.source is not None
    return holder.source


def _tell_apart(t: Trace, group: Sequence[Holder], start: Site) -> None:
    """The globals of a module's functions are one dict, which the tracer knows by identity."""
    firsts: dict[int, Holder] = {}
    for holder in group:
        if (first := firsts.setdefault(id(holder.example), holder)) is not holder:
            t.inputs.require(SameObject(_source(holder), _source(first)), first.source)
    apart = list(firsts.values())
    _require_apart(t, apart, start)
    classes = {id(x.cls) if isinstance(x, Obj) else id(x) for x in apart}
    if len(classes) > 1:
        t.inputs.guards.append(Distinct(tuple(map(_source, apart))))


def _require_apart(t: Trace, holders: Sequence[Holder], start: Site) -> None:
    """Two that are one namespace in this very call become real, or are left to CPython."""
    firsts: dict[int, Holder] = {}
    for holder in holders:
        first = firsts.setdefault(id(_dispatch.namespace_of(holder.example)), holder)
        if first is not holder:
            heap.make_real(t, first, holder)
            raise Restart(start, Unsupported("limit", "An object is also used by its `__dict__`"))


def _beside_real_instances(
    t: Trace,
    nodes: Sequence[ir.Node],
    holders: dict[Hashable, dict[Holder, None]],
    listed: dict[Holder, None],
) -> None:
    """No guard sees the instances that the graph reads, so a dict with their names is real too."""
    for node in nodes:
        routine = ir.routine_of(node)
        if not isinstance(routine, routines.GetField | routines.SetField) or routine.is_slot:
            continue
        name = node.args[routine.args[2].position]
        assert isinstance(name, ir.Const)
        if name.value in t.written_names or isinstance(routine, routines.SetField):
            every = (x for x in listed if type(x.example) is dict and name.value in x.example)
            found = (*holders.get(name.value, ()), *every)
            heap.make_real(t, *(x for x in found if isinstance(x, Obj) and x.cls is dict))


def _beside_real_dicts(t: Trace, instances: Sequence[Obj], start: Site) -> None:
    """The routines on dicts leave at one whose keys a class shares, but know no other namespace."""
    inputs = t.inputs
    for source, cls in inputs.references.items():
        if cls is dict and (table := inputs.known(source)):
            for obj in instances:
                _require_apart(t, [obj, table], start)
                inputs.guards.append(Distinct((source, _source(obj))))
    unshared = [
        Computed(_dispatch.namespace_of, _source(obj), "vars")
        for obj in instances
        if type(own := _dispatch.namespace_of(obj.example)) is dict
        if not _dispatch.shares_keys(own)
    ]
    for node, referents in t.unpacked.items() if unshared else ():
        if any(referent.cls is dict for referent in referents):
            heap.exclude(node, [inputs.object_input(source) for source in unshared])
