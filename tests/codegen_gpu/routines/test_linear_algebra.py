"""`numpy.linalg` by cuSOLVER: values, layouts and errors."""

import sys
import types

import numpy as np
import pytest
from numpy import linalg

import framejit
from framejit.codegen_gpu.devices import cusolver
from framejit.compiler import tuning
from tests.codegen_gpu.emulator import fake_libraries
from tests.codegen_gpu.programs import normal
from tests.codegen_gpu.routines.checks import assert_on_device, copies_made, only_with_a_gpu

CASES = [("c16", (3,))]
MORE = [("f8", ()), ("f4", (2, 2)), ("c8", ()), ("f8", (5,)), ("c16", ())]
every_stack = pytest.mark.parametrize(
    ("dtype", "batch"), [*CASES, *(only_with_a_gpu(*case) for case in MORE)]
)


@pytest.fixture(autouse=True)
def _at_any_size(monkeypatch):
    monkeypatch.setattr(tuning, "GPU_SMALL_DECOMPOSITION", 0)


def matrices(dtype, *shape):
    x = normal(*shape, dtype=float)
    return (x + 1j * normal(*shape, 2)[..., 0] if np.dtype(dtype).kind == "c" else x).astype(dtype)


def close(dtype):
    return dict.fromkeys(("rtol", "atol"), 1e-10 if np.dtype(dtype).char in "dD" else 1e-3)


@every_stack
def test_systems(dtype, batch, cuda):
    def function(a, b, gram):
        solved = linalg.solve(a, b), linalg.solve(a.mT, b[(0,) * (b.ndim - 2)][:, 0]), linalg.inv(a)
        return (
            solved,
            linalg.det(a),
            linalg.slogdet(a),
            linalg.cholesky(gram),
            linalg.cholesky(gram, upper=True),
        )

    a, b = matrices(dtype, *batch, 9, 9), matrices(dtype, *batch, 9, 2)
    assert_on_device(cuda, function, a, b, a @ a.conj().mT + np.eye(9, dtype=dtype), **close(dtype))


@every_stack
def test_decompositions_but_for_the_signs_of_vectors(dtype, batch, cuda):
    def function(a):
        (w, v), (u, s, vh) = linalg.eigh(a[..., :6], "U"), linalg.svd(a, full_matrices=False)
        rebuilt = (u * s[..., None, :]) @ vh
        return w, abs(v), rebuilt, linalg.svdvals(a.mT), linalg.qr(a), linalg.qr(a.mT, "complete")

    assert_on_device(cuda, function, matrices(dtype, *batch, 6, 9), **close(dtype))


def test_one_plan_takes_tall_wide_and_deficient_matrices(real):
    def function(a, b):
        u, s, vh = linalg.svd(a)
        return *linalg.lstsq(a, b), u @ u.T, vh @ vh.T, s

    compiled = framejit.compile(function, device="cuda", dynamic=True)
    for a in (matrices("f8", 30, 20), matrices("f8", 20, 30), np.ones((25, 20))):
        b = matrices("f8", len(a))
        for got, want in zip(compiled(a, b), function(a, b), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-10, strict=True)
    assert framejit.stats().graphs and not framejit.stats().side_exits


def test_a_large_solve_chooses_pivots_only_if_it_must(cuda, monkeypatch):
    monkeypatch.setattr(tuning, "GPU_UNPIVOTED_ORDER", 0)
    library = cusolver.find(cuda)
    eliminate, swaps = library.eliminate, []
    monkeypatch.setattr(
        library, "eliminate", lambda *args: swaps.append(args[1]) or eliminate(*args)
    )
    a, b = matrices("f8", 70, 70), matrices("f8", 70)
    graph = framejit.capture(lambda a, b: linalg.solve(a, b), a, b).graph
    run = framejit.codegen_gpu.compile_graph(graph, "cuda")
    for corner, expected in [(1, [False]), (1e-18, [False, True]), (0, [True])]:
        a[0, 0], swaps[:] = corner, []
        np.testing.assert_allclose(run(a, b)[1], linalg.solve(a, b), atol=1e-11)
        assert swaps == expected
    a[0, 0], (solved, _) = 1, run(a, b)
    for k in range(1, 30, 4):  # Singular, but with solutions, and with large unpivoted factors
        twice, swaps[:] = np.roll(a, k, 1), []
        twice[0, 0], twice[k + 30] = 1e-4, twice[k]
        assert run(twice, twice @ b)[0] != solved and swaps == [False, True]
    swaps[:] = []
    run(1e-160 * a, 1e-315 * b)  # The terms of its equations underflow.
    assert swaps == [False, True]


def test_least_squares(cuda):
    args = matrices("f8", 12, 5), matrices("f8", 12, 2)
    assert_on_device(cuda, lambda a, b: linalg.lstsq(a, b), *args, **close("f8"))


@pytest.mark.parametrize("name", ["inv", "cholesky", "svdvals"])
def test_errors_are_numpys(name, cuda):
    a = matrices("f8", 2, 9, 9)
    a[1, 5] = a[1, 2] * (np.nan if name == "svdvals" else 1)
    a[1, :, 3] *= 0
    function = getattr(linalg, name)
    error = assert_on_device(cuda, lambda a: function(a), a, breaks=None)
    assert isinstance(error, linalg.LinAlgError)


@pytest.mark.usefixtures("must_compile")
def test_cupys_arrays_keep_their_precision_and_wait_only_if_asked(fake_cupy, monkeypatch):
    mode = {"linalg": "ignore"}
    monkeypatch.setitem(sys.modules, "cupyx", types.SimpleNamespace(geterr=lambda: mode))
    device, a = framejit.codegen_gpu.open_device("cuda"), matrices("f4", 9, 9)
    compiled, given = framejit.compile(lambda a: linalg.solve(a, a * 2)), fake_cupy.asarray(a)
    got, *copies = copies_made(device, compiled, given)
    np.testing.assert_allclose(got.get(), 2 * np.eye(9, dtype="f4"), atol=1e-4, strict=True)
    assert copies == [0, 0] and not fake_cupy.calls
    assert fake_libraries.calls[-1][1] == fake_cupy.STREAM
    mode["linalg"] = "raise"
    assert copies_made(device, compiled, given)[1:] == (0, 1)


def test_large_stacks_go_one_by_one(real):
    def function(a):
        return (
            linalg.inv(a + 40 * np.eye(300)),
            linalg.eigvalsh(a),
            linalg.svdvals(a),
            linalg.slogdet(a),
        )

    assert_on_device(real, function, matrices("f8", 2, 300, 300), rtol=1e-9, atol=1e-9)
