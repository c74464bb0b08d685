"""Dividing a vector by one number without the divider, and with its very bits.

A vector of doubles takes the divider 16 cycles, in which 32 other instructions could run. With the
divisor's rounded reciprocal, a product and one step of correction by fused multiply-adds give the
correctly rounded quotient, as long as no step overflows or loses bits to underflow, and rounding is
to nearest. Any vector for which that is not sure goes to the divider after all.
"""

from __future__ import annotations

from framejit.llvm.primitives import Primitives
from framejit.llvm.registers import BOOL, FLOAT64, INT64, Register, Variable, constant, spread

# Exponents. Within both, the quotient and the last bit of its remainder are normal numbers.
_DIVISORS, _DIVIDENDS = 120, 890
_BIAS, _FRACTION_BITS = 1023, 52


class Reciprocal:
    """It is made ahead of the loop."""

    def __init__(self, ops: Primitives, divisor: Register) -> None:
        self.ops, self.divisor, one = ops, divisor, constant(1, FLOAT64)
        usable = ops.binary("and", _is_within(ops, divisor, _DIVISORS), _rounds_to_nearest(ops))
        self.is_unusable = ops.binary("xor", usable, True)
        self.safe_divisor = ops.select(usable, divisor, one)
        self.inverse = ops.binary("fdiv", one, self.safe_divisor)

    def divide(self, dividend: Register) -> Register:
        ops, code, lanes = self.ops, self.ops.code, dividend.lanes
        divisor, inverse = (spread(code, x, lanes) for x in (self.safe_divisor, self.inverse))
        rough = ops.binary("fmul", dividend, inverse)
        remainder = ops.intrinsic(
            "fma", [ops.apply("negative", [rough], FLOAT64), divisor, dividend]
        )
        corrected = ops.intrinsic("fma", [remainder, inverse, rough])
        quotient = Variable(code, FLOAT64, lanes)
        quotient.store(ops.intrinsic("copysign", [corrected, rough]))  # for the sake of -0.0
        is_zero = ops.binary("icmp eq", _doubled_bits(ops, dividend), 0)
        is_served = ops.binary("or", is_zero, _is_within(ops, dividend, _DIVIDENDS))
        is_unsure = Register(BOOL, ops.any_lane(ops.binary("xor", is_served, True)))
        with code.when(ops.binary("or", is_unsure, self.is_unusable).text, False):
            # The fence keeps LLVM from dividing in any case, so as to save the branch.
            fenced = ops.intrinsic("arithmetic.fence", [dividend])
            quotient.store(ops.binary("fdiv", fenced, self.divisor))
        return quotient.load()


def _doubled_bits(ops: Primitives, x: Register) -> Register:
    """Without the sign, these are in the order of the magnitudes."""
    bits = ops.cast("bitcast", x, INT64)
    return ops.binary("add", bits, bits)


def _is_within(ops: Primitives, x: Register, exponent: int) -> Register:
    """Whether its magnitude is from `2**-exponent` to `2**exponent`."""
    excess = ops.binary("sub", _doubled_bits(ops, x), _BIAS - exponent << _FRACTION_BITS + 1)
    return ops.binary("icmp ule", excess, 2 * exponent << _FRACTION_BITS + 1)


def _rounds_to_nearest(ops: Primitives) -> Register:
    one = ops.intrinsic("arithmetic.fence", [constant(1, FLOAT64)])
    return ops.binary("fcmp oeq", *(ops.binary(fn, one, 2.0**-60) for fn in ("fadd", "fsub")))
