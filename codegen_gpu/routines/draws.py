"""Large uniform and normal draws, made on the device from NumPy's own stream.

Which bit generator is behind a `Generator` is known only at run time. If it cannot jump ahead, or
anything else is unusual, NumPy makes the draw. The bits are the same either way.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from framejit import ir
from framejit.codegen_gpu.hardware import NeedsHost
from framejit.codegen_gpu.library import ziggurat
from framejit.codegen_gpu.library.random_streams import plan_words
from framejit.codegen_gpu.routines.site import (
    Algorithm,
    Site,
    gathered,
    mapped_to,
    reshaped,
    resized,
)
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.interop import numpy_generators
from framejit.ir import PY_BOOL, PY_INT, ArrayType, ScalarType, Value, routines
from framejit.ops.common.operands import apply, cast, operand
from framejit.ops.externs import call_routine
from framejit.ops.table import Traced
from framejit.shapes import Size

_POSITION = [PY_INT, *[ScalarType(np.dtype(np.uint64))] * numpy_generators.POSITION_WORDS]
_Scaling = Callable[[Traced], Traced]
_Attempt = Callable[[], list[Value]]  # gives whether it has made the draw, and the result


def _count(site: Site) -> Size:
    result = site.node.result
    if not result.is_array or estimate(result.array.size) < tuning.GPU_FEWEST_DRAWS:
        raise NeedsHost("so few draws are made sooner there")
    site.require_dtype(result.dtype)
    return result.array.size


def _parameters(site: Site, *given: object) -> list[Traced]:
    numbers = [operand(site.b, each) for each in given]
    if any(x.ndim or x.dtype.kind == "c" for x in numbers) or numpy_generators.fuses_scaling():
        raise NeedsHost("there is no kernel for these parameters")
    return [cast(site.b, x, np.float64) for x in numbers]


def _ask(
    site: Site, function: Callable[..., object], args: Sequence[object], results: Sequence[ir.Type]
) -> list[Traced]:
    return call_routine(site.b, site.node.routine.name, function, args, results, routines.Mutator)


def _words(site: Site, position: Sequence[Traced], count: Size) -> Traced:
    words = site.empty(np.uint64, [count])
    site.step(plan_words, [words], scalars=position)
    return words


def _provided(site: Site, condition: Traced, attempt: _Attempt) -> list[Value]:
    b, type_ = site.b, site.node.result.array
    return b.branch(
        condition.value, attempt, lambda: [b.const(False), b.empty(type_.dtype, type_.shape)]
    )


def _or_by_numpy(site: Site, outcome: Sequence[Value]) -> list[Traced]:
    b, node, (is_done, result) = site.b, site.node, outcome

    def by_numpy() -> list[Value]:
        return b.extern(node.routine, node.arguments, [node.result.type], node.snapshot)

    return [Traced(b, b.branch(is_done, lambda: [result], by_numpy)[0])]


def _finished(site: Site, values: Traced, scaling: _Scaling) -> Value:
    result = site.node.result
    return mapped_to("identity", scaling(reshaped(values, result.shape)), result.dtype).value


def _uniforms(site: Site, generator: Traced, is_usual: Traced, scaling: _Scaling) -> list[Traced]:
    b, count, dtype = site.b, _count(site), site.node.result.dtype
    wanted = apply("where", is_usual, operand(b, count), 0)
    position = _ask(
        site, numpy_generators.take_uniforms, [generator, wanted, dtype.itemsize], _POSITION
    )

    def attempt() -> list[Value]:
        words = _words(site, position, b.block_count(count, 8 // dtype.itemsize))
        unsigned, precision = np.dtype(f"u{dtype.itemsize}"), np.finfo(dtype).nmant + 1
        bits = Traced(b, b.strided(words.value, ArrayType.dense(unsigned, site.node.result.shape)))
        whole = mapped_to(
            "convert", apply("shift_right", bits, 8 * dtype.itemsize - precision), dtype
        )
        return [b.const(True), _finished(site, whole * 2.0**-precision, scaling)]

    return _or_by_numpy(site, _provided(site, position[0] != numpy_generators.UNKNOWN, attempt))


def _normals(site: Site, generator: Traced, is_usual: Traced, scaling: _Scaling) -> list[Traced]:
    b, count = site.b, _count(site)
    if site.node.result.dtype != np.float64 or (layers := numpy_generators.ziggurat()) is None:
        raise NeedsHost("there is no kernel for these draws")
    position = _ask(site, numpy_generators.position_of, [generator], _POSITION)
    tried = count + b.size_function("floor_divide", count, 32) + 256  # 2.2% more are expected

    def attempt() -> list[Value]:
        words = _words(site, position, tried + ziggurat.LONGEST_SPAN)
        spans, yields = (site.empty(dtype, [tried]) for dtype in (np.uint8, np.bool_))
        site.step(functools.partial(ziggurat.plan_attempts, layers), [spans, yields], [words])
        is_decided = Traced(b, b.reduce("bitwise_and", (spans != ziggurat.UNDECIDED).value, [0]))
        starts = Traced(b, b.nonzero(yields.value))
        are_enough = operand(b, starts.size) >= operand(b, count)
        return _provided(
            site, is_decided & are_enough, lambda: finish(words, spans, resized(starts, [count]))
        )

    def finish(words: Traced, spans: Traced, starts: Traced) -> list[Value]:
        drawn, ends = gathered(words, starts), starts + gathered(spans, starts)
        values = site.empty(np.float64, [count])

        def scale(k: Size) -> None:
            b.put(values.value, [k], ziggurat.in_layer(layers, b, b.load(drawn.value, [k])))

        b.forall(count, scale)
        tails = Traced(b, b.nonzero((ends - starts > 2).value))
        given = [
            layers,
            generator,
            Traced(b, b.load(ends.value, [count - 1])),
            gathered(drawn, tails),
        ]
        given += [gathered(words, gathered(ends, tails) - 2), *position]
        results = PY_BOOL, ArrayType.dense(np.float64, tails.shape)
        is_done, exact = _ask(site, numpy_generators.take_normals, given, results)
        b.forall(
            tails.size,
            lambda k: b.put(values.value, [b.load(tails.value, [k])], b.load(exact.value, [k])),
        )
        return [is_done.value, _finished(site, values, scaling)]

    is_possible = is_usual & (position[0] != numpy_generators.UNKNOWN) & (operand(b, count) > 0)
    return _or_by_numpy(site, _provided(site, is_possible, attempt))


def _standard(
    draw: Algorithm, site: Site, generator: Traced, size: object, dtype: object = None
) -> Sequence[Traced]:
    return draw(site, generator, operand(site.b, True), lambda x: x)


def _uniform(
    site: Site, generator: Traced, low: object, high: object, size: object
) -> list[Traced]:
    start, end = _parameters(site, low, high)
    width = end - start
    return _uniforms(site, generator, (width > 0) & (width < np.inf), lambda x: start + width * x)


def _normal(
    site: Site, generator: Traced, loc: object, scale: object, size: object
) -> list[Traced]:
    mean, deviation = _parameters(site, loc, scale)
    return _normals(site, generator, deviation > 0, lambda x: mean + deviation * x)


ALGORITHMS: dict[object, Algorithm] = {
    np.random.Generator.random: functools.partial(_standard, _uniforms),
    np.random.Generator.uniform: _uniform,
    np.random.Generator.standard_normal: functools.partial(_standard, _normals),
    np.random.Generator.normal: _normal,
}
