"""Loads and stores of one element per lane, by the cheapest means that the offsets allow."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from framejit.compiler import tuning
from framejit.ir import DType
from framejit.llvm.primitives import Primitives
from framejit.llvm.registers import (
    BOOL,
    INT64,
    Register,
    concatenate,
    constant,
    from_memory,
    joined,
    llvm_type,
    load_scalar,
    mangled,
    memory_type,
    part_count,
    part_dtype,
    shuffle,
    spread,
    store_scalar,
    to_memory,
)


class BasePointer(NamedTuple):
    pointer: str
    tag: str = ""


def _is_constant(mask: Register) -> bool:
    """LLVM turns such a mask into plain accesses, but any other into a branch per lane."""
    return mask.text[0] != "%"


class LaneAccess:
    def __init__(self, ops: Primitives) -> None:
        self.ops, self.code, self.target = ops, ops.code, ops.target
        self._nowhere: str | None = None

    def _address(self, memory: BasePointer, offset: str, dtype: DType) -> str:
        return self.code.element(memory.pointer, offset, dtype.itemsize)

    def load_run(
        self, pointer: str, real: DType, lanes: int, mask: Register | None, tag: str
    ) -> Register:
        type_ = memory_type(real, lanes)
        if mask is None:
            text = self.code.value(f"load {type_}, ptr {pointer}, align 1{tag}")
        else:
            arguments = [f"ptr align 1 {pointer}", mask.typed, f"{type_} zeroinitializer"]
            call = self.code.intrinsic(type_, f"masked.load.{mangled(type_)}.p0", arguments)
            text = self.code.value(call + tag)
        return from_memory(self.code, text, real, lanes)

    def store_run(self, pointer: str, run: Register, mask: Register | None, tag: str) -> None:
        stored = to_memory(self.code, run)
        if mask is None:
            self.code.do(f"store {stored}, ptr {pointer}, align 1{tag}")
        else:
            name = f"masked.store.{mangled(memory_type(run.dtype, run.lanes))}.p0"
            arguments = [stored, f"ptr align 1 {pointer}", mask.typed]
            self.code.do(self.code.intrinsic("void", name, arguments) + tag)

    def _can_mask(self, mask: Register | None, real: DType) -> bool:
        return mask is None or _is_constant(mask) or self.target.masks_memory(real.itemsize)

    def _lowest(self, memory: BasePointer, offset: Register, dtype: DType) -> str:
        """The address of the lane that comes first in memory."""
        assert isinstance(offset.step, int)
        back = min(0, offset.step * (offset.lanes - 1))
        return self._address(
            BasePointer(self._address(memory, offset.text, dtype)), str(back), dtype
        )

    def _pointers(
        self, memory: BasePointer, offset: Register, dtype: DType, part: int, mask: Register | None
    ) -> tuple[str, Register]:
        """One address per lane, and the mask that is still to be applied."""
        code, lanes = self.code, offset.lanes
        type_ = f"<{lanes} x ptr>"
        base = code.offset(memory.pointer, part, memory_type(dtype))
        offsets = spread(code, offset, lanes).typed
        text = code.pure(f"getelementptr [{dtype.itemsize} x i8], ptr {base}, {offsets}")
        has_instruction = self.target.masks_gathers and part_dtype(dtype).itemsize >= 4
        if mask and not (has_instruction or _is_constant(mask)):
            # Idle lanes get a harmless address, so that no lane needs a branch.
            self._nowhere = self._nowhere or code.stack("i64")
            zeros = constant(0, INT64, lanes).typed
            idle = code.pure(f"getelementptr i8, ptr {self._nowhere}, {zeros}")
            text, mask = code.pure(f"select {mask.typed}, {type_} {text}, {type_} {idle}"), None
        return f"{type_} align 1 {text}", mask or constant(True, BOOL, lanes)

    def load(
        self, memory: BasePointer, offset: Register, dtype: DType, mask: Register | None
    ) -> Register:
        if offset.lanes == 1:
            return load_scalar(
                self.code, self._address(memory, offset.text, dtype), dtype, memory.tag
            )
        real, width, lanes = part_dtype(dtype), part_count(dtype), offset.lanes
        if isinstance(offset.step, int):
            step = abs(offset.step) * width
            order = range(lanes)[:: 1 if offset.step > 0 else -1]
            if width == 2 and self._moves_by_halves(offset, real, mask):
                return joined(dtype, self._load_pairs(memory, offset, dtype))
            if step == width and self._can_mask(mask, real):
                if mask and (width, offset.step) != (1, 1):
                    mask = shuffle(self.code, mask, None, [k for k in order for _ in range(width)])
                pointer = self._lowest(memory, offset, dtype)
                run = self.load_run(pointer, real, lanes * width, mask, memory.tag)
                if (width, offset.step) == (1, 1):
                    return run
                picks = [[width * k + part for k in order] for part in range(width)]
                return joined(dtype, [shuffle(self.code, run, None, pick) for pick in picks])
            if step <= tuning.NEAR_STRIDE and mask is None:
                return self._load_spaced(memory, offset, dtype, step, order)
        if offset.step is not None and mask is None:
            return self._load_one_by_one(memory, offset, dtype)
        parts, type_ = [], memory_type(real, lanes)
        for part in range(width):
            pointers, live = self._pointers(memory, offset, dtype, part, mask)
            name = f"masked.gather.{mangled(type_)}.v{lanes}p0"
            arguments = [pointers, live.typed, f"{type_} zeroinitializer"]
            text = self.code.value(self.code.intrinsic(type_, name, arguments) + memory.tag)
            if mask and live is not mask:  # A subnormal in an idle lane would slow all the others.
                arms = f"{type_} {text}, {type_} zeroinitializer"
                text = self.code.pure(f"select {mask.typed}, {arms}")
            parts.append(from_memory(self.code, text, real, lanes))
        return joined(dtype, parts)

    def places(self, memory: BasePointer, offset: Register, dtype: DType) -> Iterator[str]:
        """The address of each lane of an affine offset."""
        pointer = self._address(memory, offset.text, dtype)
        for _ in range(offset.lanes):
            yield pointer
            pointer = self._address(BasePointer(pointer), str(offset.step), dtype)

    def _load_one_by_one(self, memory: BasePointer, offset: Register, dtype: DType) -> Register:
        """A gather is no faster on any machine, and several times slower on many."""
        code, real = self.code, part_dtype(dtype)
        type_, parts = llvm_type(real, offset.lanes), ["poison"] * part_count(dtype)
        for lane, place in enumerate(self.places(memory, offset, dtype)):
            for k, part in enumerate(load_scalar(code, place, dtype, memory.tag).parts):
                parts[k] = code.pure(f"insertelement {type_} {parts[k]}, {part.typed}, i64 {lane}")
        return joined(dtype, [Register(real, text, offset.lanes) for text in parts])

    def _store_one_by_one(self, memory: BasePointer, offset: Register, value: Register) -> None:
        value = spread(self.code, value, offset.lanes)
        for lane, place in enumerate(self.places(memory, offset, value.dtype)):
            store_scalar(self.code, place, shuffle(self.code, value, None, [lane]), memory.tag)

    def _moves_by_halves(self, offset: Register, real: DType, mask: Register | None) -> bool:
        """Whether pairs are best moved one by one: AVX2's shuffles across halves are slow."""
        fits = self.target.is_x86 and self.target.vector_bytes == 32 and real.itemsize == 8
        return fits and mask is None and offset.step == 1 and offset.lanes % 4 == 0

    def _load_pairs(self, memory: BasePointer, offset: Register, dtype: DType) -> list[Register]:
        code, real = self.code, part_dtype(dtype)
        start = BasePointer(self._lowest(memory, offset, dtype))
        parts: list[list[Register]] = [[], []]
        for first in range(0, offset.lanes, 4):
            places = (self._address(start, str(first + k), dtype) for k in (0, 2, 1, 3))
            pairs = [self.load_run(place, real, 2, None, memory.tag) for place in places]
            even, odd = (concatenate(code, pairs[k : k + 2]) for k in (0, 2))
            for part, vectors in enumerate(parts):
                vectors.append(shuffle(code, even, odd, [part, part + 4, part + 2, part + 6]))
        return [concatenate(code, vectors) for vectors in parts]

    def _store_pairs(self, memory: BasePointer, offset: Register, value: Register) -> None:
        code, (real, imaginary) = self.code, value.parts
        start, lanes = BasePointer(self._lowest(memory, offset, value.dtype)), offset.lanes
        for first in range(0, lanes, 4):
            for k in (first, first + 1):
                picks = [k, k + lanes, k + 2, k + 2 + lanes]
                two = shuffle(code, real, imaginary, picks)
                for half in (0, 2):
                    pair = shuffle(code, two, None, [half, half + 1])
                    place = self._address(start, str(k + half), value.dtype)
                    self.store_run(place, pair, None, memory.tag)

    def _load_spaced(
        self, memory: BasePointer, offset: Register, dtype: DType, step: int, order: range
    ) -> Register:
        """The last vector is moved back so as to end at the last lane, where the array may end."""
        real, width, lanes = part_dtype(dtype), part_count(dtype), offset.lanes
        pointer, span = self._lowest(memory, offset, dtype), step * (lanes - 1) + width
        starts = [min(start, span - lanes) for start in range(0, span, lanes)]
        pointers = [self.code.offset(pointer, start, memory_type(real)) for start in starts]
        runs = [self.load_run(place, real, lanes, None, memory.tag) for place in pointers]
        whole, moved = concatenate(self.code, runs), lanes * (len(runs) - 1)
        parts = []
        for part in range(width):
            wanted = [step * lane + part for lane in order]
            picks = [k if k < moved else k - starts[-1] + moved for k in wanted]
            parts.append(shuffle(self.code, whole, None, picks))
        return joined(dtype, parts)

    def store(
        self, memory: BasePointer, offset: Register, value: Register, mask: Register | None
    ) -> None:
        dtype, lanes = value.dtype, max(offset.lanes, value.lanes)
        if lanes == 1:
            store_scalar(self.code, self._address(memory, offset.text, dtype), value, memory.tag)
        elif dtype.kind == "c" and self._moves_by_halves(offset, part_dtype(dtype), mask):
            self._store_pairs(memory, offset, spread(self.code, value, lanes))
        elif offset.step not in (None, 1, -1) and mask is None:
            self._store_one_by_one(memory, offset, value)
        elif offset.step not in (1, -1) or not self.store_fields(memory, offset, [value], mask):
            offset = offset if offset.lanes > 1 else spread(self.code, offset, lanes)
            for part, vector in enumerate(spread(self.code, value, lanes).parts):
                pointers, live = self._pointers(memory, offset, dtype, part, mask)
                name = f"masked.scatter.{mangled(memory_type(dtype, lanes))}.v{lanes}p0"
                arguments = [to_memory(self.code, vector), pointers, live.typed]
                self.code.do(self.code.intrinsic("void", name, arguments) + memory.tag)

    def stream(self, memory: BasePointer, offset: Register, value: Register, bypasses: str) -> None:
        """Store whole cache lines, past the cache if the condition holds."""
        code, after = self.code, self.code.label()
        pointer, stored = self._address(memory, offset.text, value.dtype), to_memory(code, value)
        with code.when(bypasses):
            hint = code.module.metadata("!{i32 1}")
            code.do(f"store {stored}, ptr {pointer}, align 64{memory.tag}, !nontemporal {hint}")
            code.jump(after)
        self.store_run(pointer, value, None, memory.tag)
        code.start(after)

    def store_fields(
        self,
        memory: BasePointer,
        offset: Register,
        fields: Sequence[Register],
        mask: Register | None,
    ) -> bool:
        """Store records that lie end to end, one per lane, if that takes no more than shuffles."""
        dtype, lanes = fields[0].dtype, offset.lanes
        if not isinstance(offset.step, int) or abs(offset.step) != len(fields):
            return False
        if not self._can_mask(mask, part_dtype(dtype)):
            return False
        parts = [part for field in fields for part in spread(self.code, field, lanes).parts]
        run, order = parts[0], range(lanes)[:: 1 if offset.step > 0 else -1]
        if len(parts) > 1 or offset.step < 0:
            picks = [part * lanes + lane for lane in order for part in range(len(parts))]
            run = shuffle(self.code, concatenate(self.code, parts), None, picks)
            mask = mask and shuffle(self.code, mask, None, [pick % lanes for pick in picks])
        self.store_run(self._lowest(memory, offset, dtype), run, mask, memory.tag)
        return True
