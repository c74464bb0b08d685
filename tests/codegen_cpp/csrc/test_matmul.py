import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import framejit
from framejit.codegen_cpp.host import process
from framejit.shapes import free_symbols
from framejit.system import building
from tests.codegen_cpp.nests import Nest, sample
from tests.compiler.schedule.plans import Plan
from tests.support import QEMU, assert_matches_numpy

SIZES = [
    (2, 2, 2),
    (7, 5, 3),
    (13, 17, 33),
    (50, 300, 21),
    (3, 40, 500),
    (260, 70, 130),
    (9, 600, 450),
]
LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: np.ascontiguousarray(x.mT).mT,
    "gaps": lambda x: np.repeat(x, 2, axis=-1)[..., ::-1, ::-2],
}


def check(pairs, dynamic=True, order=None):
    b = Nest(*pairs[0], dynamic=dynamic)
    b.graph.equalities.update(dict.fromkeys(free_symbols(b.args[1].shape[-2]), b.args[0].shape[-1]))
    function = b.compiled(b.matmul(*b.args, order))
    for x, y in pairs:
        np.testing.assert_array_equal(function(x, y)[1], x @ y, strict=True)


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16", "i4", "u1", "?"])
@pytest.mark.parametrize("left", LAYOUTS)
@pytest.mark.parametrize("right", LAYOUTS)
def test_sizes_and_layouts(dtype, left, right, threads):
    threads(3)
    sizes = SIZES if dtype[0] == "f" else SIZES[:4]
    pairs = [(sample(dtype, (m, k)), sample(dtype, (k, n), 1)) for m, k, n in sizes]
    check(
        [(LAYOUTS[left](x), LAYOUTS[right](y)) for x, y in pairs],
        order=[1, 0] if left == right else None,
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_few_rows_stream_a_large_matrix_with_the_same_bits_for_any_threads(dtype, threads):
    sizes = [(2, 3001, 341), (13, 250, 4133)]
    check([(sample(dtype, (m, k)), sample(dtype, (k, n), 1)) for m, k, n in sizes])
    rng, product, results = np.random.default_rng(0), framejit.compile(lambda a, b: a @ b), []
    a, b = rng.random((16, 999), dtype), rng.random((999, 1111), dtype)
    for count in (1, 5):
        threads(count)
        results.append(product(a, b))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
def test_small_complex_products_of_every_width(dtype, threads):
    threads(3)
    sizes = [(m, 9, n) for m in (2, 3, 4, 7) for n in range(2, 19)] + [(700, 64, 16), (90, 20, 49)]
    check([(sample(dtype, (m, k)), sample(dtype, (k, n), 1)) for m, k, n in sizes])


@pytest.mark.parametrize("dtype", ["f2", "f4", "c8", "i2", "i8"])
@pytest.mark.parametrize(
    "sizes", [(1, 30, 1), (400, 9, 1), (1, 9, 400), (4, 0, 3), (0, 2, 3), (5, 1, 6)]
)
def test_vectors_and_empty_matrices(dtype, sizes):
    m, k, n = sizes
    check([(sample(dtype, (m, k)), sample(dtype, (k, n), 1))], dynamic=False)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("layout", ["rows", "columns"])
def test_a_product_with_a_vector_has_the_same_bits_however_it_is_cut(dtype, layout, threads):
    rng = np.random.default_rng(0)
    matrix = LAYOUTS[layout](rng.random((333, 701)).astype(dtype))
    for x, y in (matrix, matrix[:1].T.copy()), (matrix[:, :1].T.copy(), matrix):
        b = Nest(x, y)
        function, results = b.compiled(b.matmul(*b.args)), set()
        for count in 1, 2, 5, 16:
            threads(count)
            results.add((product := function(x, y)[1]).tobytes())
        assert len(results) == 1
        exact = x.astype(np.longdouble) @ y.astype(np.longdouble)
        np.testing.assert_allclose(product, exact, rtol=12 * np.finfo(dtype).eps)


@pytest.mark.parametrize("batch", [(3,), (5, 4), (1, 2), (0, 2)])
@pytest.mark.parametrize("shared", [False, True])
def test_batches(batch, shared, threads):
    threads(2)
    x, y = sample("f8", (*batch, 31, 40)), sample("f8", (*batch, 40, 27), 1)
    y = np.broadcast_to(sample("f8", (40, 27)), y.shape) if shared else y
    check([(x, y)], dynamic=False)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which(building.compiler()[0]), reason="there is no C compiler")
@pytest.mark.parametrize("family", ["FLOATS", "BYTES"])
def test_the_kernels_of_each_instruction_set(family, tmp_path):
    runtime = Path(framejit.codegen_cpp.__file__).with_name("csrc")
    sources = Path(__file__).with_name("product_kernels.c"), building.layer_source()
    options = *building.flags(), "-O1", f"-D{family}", f"-I{runtime}", f"-I{building.SOURCES}"
    subprocess.run([*building.compiler(), *options, *sources, "-o", tmp_path / "main"], check=True)
    done = subprocess.run([*QEMU, tmp_path / "main"], capture_output=True, text=True)
    assert (done.returncode, set(done.stdout.splitlines())) == (0, {"right"})


def test_an_infinity_times_an_unused_lane_is_no_error():
    a, b = np.ones((90, 100)), np.ones((100, 37))
    a[3, 5] = np.inf
    with np.errstate(all="raise"):
        found = framejit.compile(lambda a, b: a @ b, fullgraph=True)(a, b)
    np.testing.assert_array_equal(found, np.broadcast_to(a.sum(axis=1)[:, None], (90, 37)))


def test_blas_gets_its_threads_back():
    threadpoolctl = pytest.importorskip("threadpoolctl")
    before = threadpoolctl.threadpool_info()
    check([(sample("c16", (90, 90)),) * 2])
    assert threadpoolctl.threadpool_info() == before


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize("order", [41, 203])
def test_a_gram_matrix_is_exactly_symmetric(order, dtype, threads, any_machine):
    x = np.random.default_rng(0).random((order, 300)).astype(dtype)
    with framejit.config.patch(num_threads=threads):
        for gram in (lambda x: x @ x.T, lambda x: x[:, :order].T @ x[:, :order]):
            result = assert_matches_numpy(gram, x, rtol=100 * np.finfo(dtype).eps)
            np.testing.assert_array_equal(result, result.T)


@pytest.mark.parametrize("dtype", ["f4", "c16"])
def test_only_a_large_stored_matrix_goes_to_blas_with_a_vector(dtype):
    rng = np.random.default_rng(0)
    matrix, vector = (rng.random(shape).astype(dtype) for shape in [(700, 600), 600])

    def products(function, *args):
        return len(Plan(function, *args, rtol=1e-5).nodes("matmul"))

    assert products(lambda a, v: a.T @ (a @ v), matrix, vector) == 2
    assert products(lambda a, v: (a * a) @ v, matrix, vector) == 0
    assert products(lambda a, v: a @ v, matrix[:4], vector) == 0


@pytest.fixture(params=[2, 6, 64])
def any_machine(request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(os, "cpu_count", lambda: request.param)
        process.configure.__wrapped__()
        yield
    process.configure.__wrapped__()


def bits_for_each_thread_count(function, *args):
    found = set()
    for count in 1, 2, 3, 16:
        framejit.reset()
        with framejit.config.patch(num_threads=count):
            found.add(framejit.compile(function, fullgraph=True)(*args).tobytes())
    return found


@pytest.mark.parametrize("dtype", ["f4", "f8", "c16"])
@pytest.mark.parametrize(
    ("function", "shapes"),
    [
        (lambda a, b: a @ b, [(203, 301), (301, 157)]),
        (lambda a, b: a @ b, [(61, 700), (700, 811)]),
        (lambda a, b: a @ b.T, [(431, 150), (409, 150)]),
        (lambda a, b: a @ b.mT, [(3, 131, 150), (3, 109, 150)]),
        (lambda a: a @ a.T, [(333, 500)]),
        (lambda a, v: a @ v, [(701, 603), 603]),
        (lambda a, v: v @ a, [(701, 603), 701]),
    ],
)
def test_a_products_bits_do_not_depend_on_the_threads(function, shapes, dtype, any_machine):
    rng = np.random.default_rng(0)
    args = [rng.random(shape).astype(dtype) for shape in shapes]
    assert_matches_numpy(function, *args, rtol=100 * np.finfo(dtype).eps)
    assert len(bits_for_each_thread_count(function, *args)) == 1


@pytest.mark.parametrize("shape", [(150, 150), (2, 150, 150), (2, 260, 260), (9, 20, 20)])
def test_an_inverses_bits_do_not_depend_on_the_threads(shape, any_machine):
    a = np.random.default_rng(0).random(shape) + 100 * np.eye(shape[-1])

    def invert(a):
        return np.linalg.inv(a) + 1

    assert_matches_numpy(invert, a, rtol=1e-12)
    assert len(bits_for_each_thread_count(invert, a)) == 1


def test_a_stack_of_gram_matrices_is_exactly_symmetric(threads):
    threads(2)
    x = np.random.default_rng(0).random((3, 203, 300))
    result = assert_matches_numpy(lambda x: x @ x.mT, x, rtol=1e-13)
    np.testing.assert_array_equal(result, result.mT)


def test_a_convolutions_gradient_has_the_same_bits_for_any_threads():
    rng = np.random.default_rng(0)
    x, weight = rng.random((2, 4, 24, 24), np.float32), rng.random((8, 4, 3, 3), np.float32)
    gradient = framejit.grad(lambda weight, x: (framejit.nn.conv(x, weight) ** 2).sum())
    assert len(bits_for_each_thread_count(lambda weight, x: gradient(weight, x), weight, x)) == 1
