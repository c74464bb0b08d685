import numpy as np
import pytest

import framejit
from tests.compiler.schedule.plans import Plan
from tests.support import ANY, assert_matches_numpy

BYTES = np.random.default_rng(0).integers(0, 256, 2000, dtype=np.uint8)


def test_a_masked_hash_never_leaves_native_code():
    def digest(data):
        state = 1
        for byte in data:
            state = ((state ^ int(byte)) * 2654435761 + 12345) & 0xFFFFFFFF
            state = (state * 0x9E3779B1) % 2**32
            state ^= (state * 6364136223846793005) & 0xFFFFFFFF
        return state

    assert Plan(digest, BYTES).nodes("check") == []
    assert framejit.stats().side_exits == 0


@pytest.mark.parametrize(
    "use",
    [
        "(wide >> 40) & 0xFFFFFFFF",
        "wide % 4294967291",
        "wide & 0xFFFFFFFF if wide > 9 else 7",
        # The rest are decided during capture, for an int that fits.
        "(wide & 0xFFFF) + (wide >= 2**63)",
        "(wide & 0xFFFF) + (wide <= 2**63 - 1)",
        "(wide & 0xFFFF) + (wide >> 7 < 2**56)",
        "(wide & 0xFFFF) + max((wide + 1 if byte % 2 else 5) >> 40, 2**23)",
        "(wide & 0xFFFF) + min(wide // 2**55, 256)",
    ],
)
def test_a_product_whose_high_bits_count_stays_exact(use):
    namespace = {}
    exec(
        "def digest(data):\n"
        "    state = 0xFFFFFFF1\n"
        "    for byte in data:\n"
        "        wide = (state | 0x80000000) * 0xFFFFFFF5 + int(byte)\n"
        f"        state = {use}\n"
        "    return state",
        namespace,
    )
    assert_matches_numpy(namespace["digest"], BYTES[:50], graphs=ANY)


@pytest.mark.parametrize(
    "function",
    [lambda a, b: (a * b & 255, a * b >= 2**63), lambda a, b: (a * b % 8, a * b < 2**63)],
)
def test_a_product_of_arguments_that_is_compared_with_the_limit_stays_exact(function):
    assert_matches_numpy(function, 2**40 + 3, 2**41 + 5, graphs=ANY, breaks=ANY)


def test_a_counter_needs_no_check():
    def count(data):
        runs = 0
        for byte in data:
            if byte > 9:
                runs += 1
        return runs

    assert Plan(count, BYTES).nodes("add_overflows") == []
