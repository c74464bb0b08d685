"""Vector loads and stores at every kind of offset, and the tails of vector loops."""

import numpy as np
import pytest

from framejit.ir import size_of
from tests.codegen_cpp.nests import Nest, fenced_pages, sample

DTYPES = ["?", "u1", "i2", "f2", "f4", "f8", "c8", "c16"]


def start(step, count):
    return 0 if step > 0 else -step * (count - 1)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("dynamic", [False, True])
def test_strided_copies(dtype, dynamic, either_target):
    def inputs(count):
        return sample(dtype, count), sample(dtype, 7 * count), sample(dtype, 28 * count, 1)

    b = Nest(*inputs(37), dynamic=dynamic)
    (count,), (_, source, out) = b.args[0].shape, b.args
    for part, (read, write) in enumerate([(-1, 1), (3, -1), (-2, 2), (7, -3)]):

        def body(i, part=part, read=read, write=write):
            value = b.at(source, start(read, count) + read * i)
            b.set(out, 7 * part * count + start(write, count) + write * i, value)

        b.forall(count, body)
    b.check_against_interpreter(inputs=[inputs(n) for n in (2, 19, 70)] if dynamic else ())


@pytest.mark.parametrize("dtype", ["u1", "f4", "f8", "c16"])
@pytest.mark.parametrize("fields", [(0, 1, 2), (1, 0), (2, 0), (0, 1, 2, 1, 3)])
def test_fields_of_records_are_updated_in_place(dtype, fields):
    width = max(fields) + 1
    b = Nest(sample(dtype, 41 * width))
    (x,) = b.args

    def body(i):
        for field in fields:
            first = b.at(x, width * i + fields[0])
            b.set(x, width * i + field, b.fn("add", b.at(x, width * i + field), first))

    b.forall(41, body)
    b.check_against_interpreter()


@pytest.mark.parametrize("dtype", ["u1", "f4", "c16"])
def test_masked_gathers_and_scatters_skip_bad_indices(dtype, either_target):
    order = np.random.default_rng(0).permutation(45)
    order[::4] = -(2**45)
    b = Nest(order, sample(dtype, 45), sample(dtype, 45, 1))
    indices, source, out = b.args

    def body(i):
        j = b.at(indices, i)
        b.branch(b.fn("greater_equal", j, 0), lambda: b.set(out, j, b.at(source, j)) or [], list)

    b.forall(45, body)
    b.check_against_interpreter()


@pytest.mark.parametrize("count", [0, 1, 3, 5, 15, 20, 31, 33, 63, 100, 131])
@pytest.mark.parametrize("heavy", [False, True])
def test_static_tails_run_each_iteration_once(count, heavy):
    b = Nest(sample("f8", count), sample("u1", count))
    x, small = b.args
    out = b.empty("f8", [count])

    def grown(value):
        for k in range(40 * heavy + 1):
            value = b.fn("add", value, k + 1)
        return value

    def copy_and_sum(i):
        value = grown(b.at(x, i))
        b.set(out, i, value)
        return [value]

    totals = b.forall(count, copy_and_sum, [("add", "f8")])
    for array in (x, small):
        b.forall(count, lambda i, array=array: b.set(array, i, grown(b.at(array, i))))
    b.check_against_interpreter(out, *totals)


@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_a_negative_count_does_nothing(dtype, either_target):
    b = Nest(sample(dtype, 80), 0)
    x, count = b.args

    def body(i):
        b.set(x, i, b.fn("add", b.at(x, i), 1))
        return [b.at(x, i)]

    totals = b.forall(size_of(count), body, [("add", dtype)])
    b.check_against_interpreter(
        *totals, inputs=[(sample(dtype, 80), n) for n in (-70, -1, 0, 1, 79)]
    )


@pytest.mark.parametrize("dtype", ["u1", "f8"])
@pytest.mark.parametrize("step", [1, 3])
def test_nothing_is_read_past_the_end(dtype, step):
    x = fenced_pages(1).view(dtype)
    x[:] = 1
    b = Nest(x, 0, dynamic=True)
    (total,) = b.forall(size_of(b.args[1]), lambda i: [b.at(b.args[0], step * i)], [("add", dtype)])
    function = b.compiled(total)
    for count in (2, 5, 16, 33, 64):
        assert function(x[-step * (count - 1) - 1 :], count) == (0, count)


@pytest.mark.parametrize("dtype", ["i2", "f8", "c16"])
def test_inputs_need_not_be_aligned(dtype):
    aligned = sample(dtype, (70, 70))
    x = np.frombuffer(bytearray(aligned.nbytes + 1), dtype, offset=1).reshape(70, 70)
    x[:] = aligned
    b = Nest(aligned)
    (array,) = b.args
    product = b.matmul(array, array)
    b.forall(4900, lambda i: b.set(array, i, b.fn("add", b.at(array, i), 1)))
    np.testing.assert_array_equal(b.compiled(product)(x)[1], aligned @ aligned)
    np.testing.assert_array_equal(x, aligned + 1)


def test_a_result_too_large_for_the_cache(threads):
    threads(2)
    b = Nest(np.ones(9), dynamic=True)
    (x,) = b.args
    out = b.empty("f8", x.shape)
    b.forall(x.shape[0], lambda i: b.set(out, i, b.fn("add", b.at(x, i), 1)), parallel=True)
    function = b.compiled(out)
    for count in (1001, 4_200_003):
        x = np.arange(float(count))
        np.testing.assert_array_equal(function(x)[1], x + 1)


def test_a_long_loop_inside_one_that_never_runs():
    b = Nest(sample("f8", 900))
    (x,) = b.args
    b.forall(0, lambda i: b.forall(900, lambda j: b.set(x, j, b.at(x, i + j))), vector=False)
    b.check_against_interpreter()
