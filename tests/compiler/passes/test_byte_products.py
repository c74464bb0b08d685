import numpy as np
import pytest

import framejit
from tests.compiler.schedule.plans import Plan


def levels(dtype, *shape, seed=0):
    values = np.random.default_rng(seed).integers(0, 256, shape, np.uint8)
    return values > 100 if dtype == "?" else values.view(dtype)


def reads_bytes(function, *args, **options):
    return any(node.of_bytes for node in Plan(function, *args, **options).nodes("matmul"))


@pytest.mark.parametrize(
    ("left", "right", "wide"),
    [
        ("i1", "i1", "i4"),
        ("i1", "u1", "i8"),
        ("u1", "i1", "i2"),
        ("u1", "u1", "u4"),
        ("i1", "u1", "u8"),
        ("?", "?", "i8"),
        ("i1", "i1", "i1"),
    ],
)
def test_signs_and_widths(left, right, wide):
    def multiply(a, b):
        return a.astype(wide) @ b.astype(wide)

    assert reads_bytes(multiply, levels(left, 23, 70), levels(right, 70, 37, seed=1))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a.astype(np.int32) @ b.astype(np.int32).T,
        lambda a, b: a.T.astype(np.int32) @ b.astype(np.int32),
        lambda a, b: a[3:].astype(np.int32)[2:, ::-2] @ b[8:].astype(np.int32)[:24],
        lambda a, b: a.astype(np.int32).reshape(3, 16, 48) @ b,
        lambda a, b: np.einsum("ik,jk->ji", a.astype(np.int64), b),
        lambda a, b: np.dot((a >> 1).astype(np.int32), b.astype(np.int32)) * 0.5,
    ],
)
def test_ways_to_write_it(function):
    assert reads_bytes(function, levels("i1", 48, 48), levels("u1", 48, 48, seed=1))


@pytest.mark.parametrize("count", [1, 3, 16])
def test_threads_and_dynamic_sizes(count):
    def multiply(a, b):
        return a.astype(np.int32) @ b.astype(np.int32)

    a, b = levels("u1", 130, 1700), levels("i1", 1700, 90, seed=1)
    with framejit.config.patch(num_threads=count):
        assert reads_bytes(multiply, a, b, dynamic=True)


@pytest.mark.parametrize(("wide", "expected"), [(np.int32, True), (np.int64, False)])
def test_sums_beyond_32_bits_wrap_only_if_numpys_do(wide, expected):
    a = np.full((4, 70_000), 255, np.uint8)
    assert reads_bytes(lambda a: a.astype(wide) @ a.astype(wide).T, a) == expected


def test_a_write_to_the_bytes_is_not_seen_in_their_wide_copy():
    def multiply(a, b):
        wide = a.astype(np.int32)
        a[0] = 7
        return wide @ b.astype(np.int32)

    assert reads_bytes(multiply, levels("i1", 20, 30), levels("i1", 30, 40))


def test_a_write_to_the_wide_copy_is_seen():
    def multiply(a, b):
        wide = a.astype(np.int32)
        wide[0] = 1000
        return wide @ b.astype(np.int32)

    assert not reads_bytes(multiply, levels("i1", 20, 30), levels("i1", 30, 40))


def test_layers_in_a_loop():
    def infer(x, weights, layers):
        wide = weights.astype(np.int32)
        for layer in range(layers):
            x = np.clip(x.astype(np.int32) @ wide[layer] >> 9, 0, 255).astype(np.uint8)
        return x

    assert reads_bytes(infer, levels("u1", 16, 40), levels("i1", 20, 40, 40), 20)


def test_the_defaults_compile_a_first_call(must_compile):
    a, b = levels("i1", 300, 300), levels("i1", 300, 300, seed=1)
    with framejit.config.patch(warmup=True):
        found = framejit.compile(lambda a, b: a.astype(np.int32) @ b.astype(np.int32))(a, b)
    np.testing.assert_array_equal(found, a.astype(float) @ b.astype(float))
