"""Cuts a very long function into *sections*, each a function that tail-calls the next.

LLVM's instruction selection, register allocation and memory passes take time that grows with the
square of a function's length or worse. Sections have a bounded length, so the whole takes linear
time, on several threads. Compiling a long function at a lower level would slow the hot loops in it,
which here stay whole and get every pass.

This works on the text, and so needs nothing of the ops' rules. The text has no phi nodes, and but
for the cold blocks its order is the program's. A section is entered only at its first block. What
sections share is kept by the original function, in two records:

    the frame   each value that another section uses, and each variable that several use
    the arena   the other stack memory that several use, or whose address is passed on
"""

from __future__ import annotations

import functools
import graphlib
import hashlib
import itertools
import re
from collections import defaultdict
from dataclasses import field

from framejit.compiler import tuning
from framejit.llvm.writer import FEW_PASSES, FunctionText
from framejit.structs import mutable

_TYPE = r"(?<![%@\w.])(?:<\d+ x \w+>|\{[^}]*\}|(?:ptr|double|float|half|i\d+)\b)"
_TYPED = re.compile(rf"({_TYPE})(?: align \d+)?(?: (%[\w.]+))?")
_VALUE = re.compile(r"(?<!label )%[\w.]+")
_LABEL = re.compile(r"label (%[\w.]+)")
_ALLOCA = re.compile(r"alloca (.*?)(?:, align (\d+))?$")
_DERIVED = re.compile(r"getelementptr [^%]*ptr (%[\w.]+),")
_FIXED_OFFSET = re.compile(r"getelementptr [^%]*ptr %[\w.]+, i64 -?\d+$")
_ACCESS = re.compile(r"(?:load|store) .*, ptr (%[\w.]+)")
_PARAMETERS = "(ptr noalias %frame, ptr %arena)"
_ARGUMENTS = "(ptr %frame, ptr %arena)"
_NAMED_BITS = {"ptr": 64, "double": 64, "float": 32, "half": 16}

Instruction = tuple[str, str, list[str]]  # the name of its result or "", the rest, and its operands


@mutable
class _Block:
    label: str
    is_cold: bool
    instructions: list[Instruction] = field(default_factory=list)
    successors: list[_Block] = field(default_factory=list)
    predecessors: list[_Block] = field(default_factory=list)
    is_first: bool = False  # in its section
    may_be_first: bool = True
    in_whole_loop: bool = False
    section: int = -1


def in_sections(code: FunctionText, result: str, parameters: str, attributes: str) -> str:
    """Define a finished function's sections, and give the body that calls them."""
    # Equal functions get equal sections, which the module then defines once.
    digest = hashlib.sha256((parameters + attributes + code.body()).encode()).hexdigest()
    stem = f"section.{digest[:16]}"
    blocks, allocas = _parse(code)
    _assign_sections(blocks)
    return _Sections(blocks, allocas, parameters, stem, result).define(code, attributes)


def _instruction(line: str) -> Instruction:
    name, _, rest = line.partition(" = ") if line[0] == "%" else ("", "", line)
    return name, rest, _VALUE.findall(rest)


def _parse(code: FunctionText) -> tuple[list[_Block], dict[str, str]]:
    """The blocks that can be reached, each after its predecessors but for jumps back."""
    allocas, blocks = {}, [_Block("%first", is_cold=False)]
    for is_cold, lines in enumerate(code.hot_and_cold()):
        for line in lines:
            if line[0] != " ":
                blocks.append(_Block("%" + line[:-1], bool(is_cold)))
                continue
            name, text, _ = instruction = _instruction(line[2:])
            if text.startswith("alloca "):
                allocas[name] = text
                continue
            if len(blocks[-1].instructions) >= (
                tuning.SECTION_LINES if is_cold else tuning.MAX_BLOCK_LINES
            ):
                rest = _Block(f"%rest{len(blocks)}", bool(is_cold), is_first=bool(is_cold))
                blocks[-1].instructions.append(("", f"br label {rest.label}", []))
                blocks.append(rest)
            blocks[-1].instructions.append(instruction)

    by_label, reached = {block.label: block for block in blocks}, blocks[:1]
    for block in reached:
        for label in dict.fromkeys(_LABEL.findall(block.instructions[-1][1])):
            block.successors.append(successor := by_label[label])
            reached += [] if successor.predecessors else [successor]
            successor.predecessors.append(block)
    hot = [b for b in blocks if not b.is_cold and (b.predecessors or b is blocks[0])]
    cold = {b: [p for p in b.predecessors if p.is_cold] for b in reached if b.is_cold}
    return [*hot, *graphlib.TopologicalSorter(cold).static_order()], allocas


def _mark_short_constructs(hot: list[_Block]) -> None:
    numbers = {block: number for number, block in enumerate(hot)}
    starts = [*itertools.accumulate((len(block.instructions) for block in hot), initial=0)]
    for source, block in enumerate(hot):
        for target in (numbers[each] for each in block.successors if each in numbers):
            if target > source:
                if starts[target] - starts[source + 1] <= tuning.MAX_WHOLE_BRANCH:
                    for inner in hot[source + 1 : target]:
                        inner.may_be_first = False
            elif starts[source + 1] - starts[target] <= tuning.MAX_WHOLE_LOOP:
                for inner in hot[target : source + 1]:
                    inner.may_be_first, inner.in_whole_loop = False, True
            else:
                hot[target].is_first = True


def _assign_sections(blocks: list[_Block]) -> None:
    _mark_short_constructs([block for block in blocks if not block.is_cold])
    while True:
        sizes: list[int] = []
        counted: set[_Block] = set()
        for block in blocks:
            block.section = -1
        for block in blocks:
            before = {each.section for each in block.predecessors} - {-1}
            block.section = before.pop() if len(before) == 1 else -1
            may_end = block.may_be_first and not block.is_cold
            if (
                block.section < 0
                or block.is_first
                or (may_end and sizes[block.section] >= tuning.SECTION_LINES)
            ):
                block.section, block.is_first = len(sizes), True
                sizes.append(0)
            # A cold block stays with those that lead to it, so they must leave it room.
            new = [each for each in [block, *block.successors] if each is block or each.is_cold]
            sizes[block.section] += sum(len(b.instructions) for b in new if b not in counted)
            counted.update(new)
        # Only a jump back can have been overlooked.
        entered = [b for b in blocks if any(p.section != b.section for p in b.predecessors)]
        if all(block.is_first for block in entered):
            return
        for block in entered:
            block.is_first = True


@functools.cache
def _layout(type_: str) -> tuple[int, int]:
    """Its bytes and alignment, or more."""
    if type_[0] == "{":
        parts = [_layout(part) for part in type_[1:-1].split(", ")]
        return len(parts) * max(parts)[0], max(parts)[1]
    if type_[0] in "[<":
        count, _, element = type_[1:-1].partition(" x ")
        size, alignment = _layout(element)
        if type_[0] == "[":
            return int(count) * size, alignment
        size *= int(count)
    else:
        size = ((_NAMED_BITS.get(type_) or int(type_[1:])) + 7) // 8
    return (1 << (size - 1).bit_length(),) * 2


def _type_of(operand: str, instruction: str) -> str:
    """The type stands before each operand, or once before both."""
    typed = _TYPED.findall(instruction)
    return str(next((type_ for type_, name in typed if name == operand), typed[0][0]))


class _Record:
    def __init__(self, name: str) -> None:
        self.name, self.size, self.alignment = name, 0, 8
        self.offsets: dict[str, int] = {}

    def add(self, name: str, type_: str, least_alignment: int = 1) -> None:
        size, alignment = _layout(type_)
        alignment = max(alignment, least_alignment)
        self.offsets[name] = self.size + -self.size % alignment
        self.size, self.alignment = self.offsets[name] + size, max(self.alignment, alignment)

    def address(self, name: str) -> str:
        return f"getelementptr i8, ptr {self.name}, i64 {self.offsets[name]}"

    def alloca(self) -> str:
        return f"  {self.name} = alloca [{self.size} x i8], align {self.alignment}"


class _Sections:
    def __init__(
        self, blocks: list[_Block], allocas: dict[str, str], parameters: str, stem: str, result: str
    ) -> None:
        self.allocas, self._stem, self._result = allocas, stem, result
        self._sections: dict[int, list[_Block]] = defaultdict(list)
        self._parameters: list[str] = _VALUE.findall(parameters)
        self.homes = dict.fromkeys(self._parameters, -1)  # the section that defines each value
        self.offsets: dict[str, str] = {}  # fixed ones, which each section works out for itself
        self.frame, self.arena = _Record("%frame"), _Record("%arena")
        self.types: dict[str, str] = {}  # of what is in the frame
        for block in blocks:
            self._sections[block.section].append(block)
            for name, text, _ in block.instructions:
                self.homes[name] = block.section
                if _FIXED_OFFSET.match(text):
                    self.offsets[name] = text
        self._place_memory(blocks)
        for block in blocks:
            for _, text, operands in block.instructions:
                self._share_operands(text, operands, block.section)

    def _place_memory(self, blocks: list[_Block]) -> None:
        owners = {name: name for name in self.allocas}  # of each pointer into stack memory
        users: dict[str, set[int]] = defaultdict(set)
        indexed, escaped = set(), set()
        for block in blocks:
            for name, text, operands in block.instructions:
                for pointer in operands:
                    if not (owner := owners.get(pointer)):
                        continue
                    users[owner].add(block.section)
                    access = _ACCESS.match(text)
                    if not (access and access[1] == pointer and operands.count(pointer) == 1):
                        indexed.add(owner)
                        if _DERIVED.match(text):
                            owners[name] = owner
                        elif not (text[0] == ";" or " @llvm." in text):
                            escaped.add(owner)
        for name, text in self.allocas.items():
            if name in escaped or len(users[name]) > 1:
                ((type_, alignment),) = _ALLOCA.findall(text)
                if name in indexed or type_[0] == "[":
                    self.arena.add(name, type_, int(alignment or 1))
                else:
                    self._share(name, type_)

    def _share(self, name: str, type_: str) -> None:
        self.types[name] = type_
        self.frame.add(name, type_)

    def _share_operands(self, text: str, operands: list[str], section: int) -> None:
        for name in operands:
            if self.homes.get(name, section) == section or name in self.types:
                continue
            if offset := self.offsets.get(name):
                self._share_operands(offset, _VALUE.findall(offset), section)
            else:
                self._share(name, _type_of(name, text))

    def _function(self, section: int) -> str:
        return f"{self._stem}.{section}"

    def call(self, section: int, kind: str) -> list[str]:
        call = f"{kind} {self._result} @{self._function(section)}{_ARGUMENTS}"
        if self._result == "void":
            return [f"  {call}", "  ret void"]
        return [f"  %from{section} = {call}", f"  ret {self._result} %from{section}"]

    def define(self, code: FunctionText, attributes: str) -> str:
        before, after = f"define internal {self._result} ", f"{_PARAMETERS} {attributes}"
        for section in self._sections:
            code.module.announce(self._function(section), before, after)
        for section, blocks in self._sections.items():
            name, lines = self._function(section), _SectionText(self, section).lines(blocks)
            body = "\n".join([" {", f"  ; {name}", *lines, "}"])
            # With no loop to improve, the other passes would spend their time on the frame.
            few = f" {FEW_PASSES}" * (not any(block.in_whole_loop for block in blocks))
            code.module.define(name, before, after + few + body, exact_name=True)
        root, lines = _SectionText(self, -1), [self.frame.alloca(), self.arena.alloca()]
        for name in self._parameters:
            lines += root.published(name)
        return "\n".join([" {", *lines, *self.call(0, "call"), "}"])


class _SectionText:
    def __init__(self, whole: _Sections, number: int) -> None:
        self._whole, self._number = whole, number
        self._names = (f"%in{count}" for count in itertools.count())
        self._entry: list[str] = []
        self._at_entry: dict[str, str] = {}  # our name for each outer value that it brings in

    def lines(self, blocks: list[_Block]) -> list[str]:
        whole, lines = self._whole, []
        stubs: dict[str, int] = {}
        for block in blocks:
            lines.append(block.label[1:] + ":")
            # A loop finds what it needs in registers. Other code should keep few of them busy.
            where = (self._entry, self._at_entry) if block.in_whole_loop else (lines, {})
            for name, text, operands in block.instructions:
                is_local = all(whole.homes.get(each) == self._number for each in operands)
                own = text if is_local else self._renamed(text, *where)
                lines.append(f"  {name} = {own}" if name else f"  {own}")
                lines += self.published(name)
                if text.startswith("store "):
                    lines += self._written_through(own)
            # Each takes the label of the block that it leads to, which is in another function.
            stubs |= {b.label: b.section for b in block.successors if b.section != self._number}
        for label, section in stubs.items():
            lines += [label[1:] + ":", *whole.call(section, "musttail call")]
        return [*self._entry, f"  br label {blocks[0].label}", *lines]

    def _renamed(self, text: str, lines: list[str], known: dict[str, str]) -> str:
        return _VALUE.sub(lambda name: self._own(name[0], lines, known), text)

    def _own(self, name: str, lines: list[str], known: dict[str, str]) -> str:
        """What this section calls a value, after any `lines` that bring it in."""
        whole = self._whole
        if name in whole.allocas:
            if name not in self._at_entry:
                self._at_entry[name] = name
                self._entry += self._memory(name)
        elif whole.homes[name] != self._number:
            if name not in known:
                if name in whole.offsets:
                    text = self._renamed(whole.offsets[name], lines, known)
                else:
                    text = f"load volatile {whole.types[name]}, ptr {self._in_frame(name, lines)}"
                known[name] = next(self._names)
                lines.append(f"  {known[name]} = {text}")
            return known[name]
        return name

    def _in_frame(self, name: str, lines: list[str]) -> str:
        address = next(self._names)
        lines.append(f"  {address} = {self._whole.frame.address(name)}")
        return address

    def _memory(self, name: str) -> list[str]:
        """A shared variable has a copy in each section, which LLVM can keep in a register."""
        whole = self._whole
        if name in whole.arena.offsets:
            return [f"  {name} = {whole.arena.address(name)}"]
        lines = [f"  {name} = {whole.allocas[name]}"]
        if type_ := whole.types.get(name):
            address, value = self._in_frame(name, lines), next(self._names)
            lines += [f"  {value} = load {type_}, ptr {address}"]
            lines += [f"  store {type_} {value}, ptr {name}"]
        return lines

    def published(self, name: str) -> list[str]:
        """Values are volatile, or LLVM would compare each access with the rest to merge them."""
        type_ = self._whole.types.get(name)
        return self._stored(f"store volatile {type_} {name}", name) if type_ else []

    def _written_through(self, store: str) -> list[str]:
        value, _, place = store.rpartition(", ptr ")
        variable = place.partition(",")[0]
        is_shared = variable in self._whole.allocas and variable in self._whole.types
        return self._stored(value, variable) if is_shared else []

    def _stored(self, store: str, name: str) -> list[str]:
        lines: list[str] = []
        lines.append(f"  {store}, ptr {self._in_frame(name, lines)}")
        return lines
