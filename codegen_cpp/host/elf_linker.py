"""Loads object files without LLVM, whose import takes longer than the rest of a cached call.

Our objects for x86-64 need very little of a linker: code, constants, and two kinds of relocation.
They are ELF on Windows too. Whatever needs more, and all code for Arm, goes to LLVM's.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence

from framejit import system

_HEADER = b"\x7fELF\x02\x01"  # 64 bits, little-endian
_X86_64 = 62
_SECTION, _SYMBOL, _RELOCATION = map(struct.Struct, ("<IIQQQQIIQQ", "<IBBHQQ", "<QIIq"))
_PROGBITS, _SYMTAB, _RELA = 1, 2, 4
_WRITE, _ALLOC = 1, 2
_GLOBAL = 1
_PAGE = 4096
_PC32, _PLT32 = 2, 4
# `jmp [rip + 2]` and padding, before the address. A callee may be further than 32 bits away.
_STUB = b"\xff\x25\x02\x00\x00\x00\xcc\xcc"


class Unusual(Exception):
    """The object needs more than this linker does."""


def link(objects: Sequence[bytes], symbol: str, addresses: dict[str, int]) -> tuple[int, object]:
    image = _Image(addresses)
    for code in objects:
        image.add(code)
    image.relocate()
    if symbol not in image.defined:
        raise Unusual
    start, memory = system.executable_copy(image.data)
    return start + image.defined[symbol], memory


class _Image:
    """What can run at the start of any page."""

    def __init__(self, addresses: dict[str, int]) -> None:
        self.data, self._addresses = bytearray(), addresses
        self.defined: dict[str, int] = {}  # the place of each global symbol
        self._stubs: dict[str, int] = {}
        # Where, in which form, to which place or undefined symbol, and with what addend.
        self._relocations: list[tuple[int, int, int | str, int]] = []

    def _append(self, data: bytes, alignment: int) -> int:
        self.data += bytes(-len(self.data) % max(alignment, 1)) + data
        return len(self.data) - len(data)

    def add(self, code: bytes) -> None:
        if not code.startswith(_HEADER) or code[18] != _X86_64:
            raise Unusual
        (table,), (count,) = struct.unpack_from("<Q", code, 40), struct.unpack_from("<H", code, 60)
        sections = list(_SECTION.iter_unpack(code[table : table + count * _SECTION.size]))
        contents = [code[offset : offset + size] for _, _, _, _, offset, size, *_ in sections]

        starts = {}
        for number, (_, kind, flags, *_, alignment, _) in enumerate(sections):
            if flags & _ALLOC:
                if kind != _PROGBITS or flags & _WRITE or alignment > _PAGE:
                    raise Unusual
                starts[number] = self._append(contents[number], alignment)

        targets: dict[int, int | str] = {}
        symbols = next(number for number, section in enumerate(sections) if section[1] == _SYMTAB)
        names = contents[sections[symbols][6]]
        for number, (at, kind, _, home, value, _) in enumerate(
            _SYMBOL.iter_unpack(contents[symbols])
        ):
            name = names[at : names.index(0, at)].decode()
            if home in starts:
                targets[number] = starts[home] + value
                if kind >> 4 == _GLOBAL:
                    self.defined[name] = starts[home] + value
            elif name and not home:
                targets[number] = name

        for (_, kind, *_, patched, _, _), relocations in zip(sections, contents, strict=True):
            if kind == _RELA and patched in starts:
                for offset, form, target, addend in _RELOCATION.iter_unpack(relocations):
                    if form not in (_PC32, _PLT32) or target not in targets:
                        raise Unusual
                    at = starts[patched] + offset
                    self._relocations.append((at, form, targets[target], addend))

    def relocate(self) -> None:
        for at, form, target, addend in self._relocations:
            if isinstance(target, str):
                target = (
                    self.defined[target] if target in self.defined else self._stub(target, form)
                )
            struct.pack_into("<i", self.data, at, target + addend - at)

    def _stub(self, name: str, form: int) -> int:
        if form != _PLT32:  # A stub will do for a call, but not for an address that is taken.
            raise Unusual
        if name not in self._stubs:
            if not (address := self._addresses.get(name) or system.runtime_address(name)):
                raise Unusual
            self._stubs[name] = self._append(_STUB + struct.pack("<Q", address), 16)
        return self._stubs[name]
