"""SciPy's sparse matrices times the device's arrays."""

import dataclasses
import sys
import types

import numpy as np
import pytest
from scipy import sparse

import framejit
from tests.codegen_gpu.programs import normal, whole
from tests.codegen_gpu.routines.checks import only_with_a_gpu


def matrix(cls, share):
    """With a full row and a full column."""
    is_stored = whole(300, 200) < share
    is_stored[7], is_stored[:, 150] = True, True
    return cls(np.where(is_stored, normal(300, 200, dtype=float), 0))


def power_steps(a, x, count):
    for _ in range(count):
        x = (a @ x) @ a / 100
    return x


@pytest.mark.parametrize(
    ("cls", "share"),
    [
        only_with_a_gpu(sparse.csr_array, 40),
        (sparse.csc_matrix, 9),
        only_with_a_gpu(sparse.coo_matrix, 9),
    ],
)
def test_the_matrix_is_uploaded_and_sorted_once_for_a_loop(cls, share, cuda, monkeypatch):
    monkeypatch.setattr(cuda, "target", dataclasses.replace(cuda.target, runs_loops=False))
    a, x = matrix(cls, share), normal(200, dtype=float)
    compiled, totals = framejit.compile(power_steps, device="cuda"), []
    for count in (np.int64(0), np.int64(2), np.int64(3)):
        got = compiled(a, x, count)
        totals.append([cuda.launcher.counters()[k] for k in ("uploads", "downloads", "launches")])
    np.testing.assert_allclose(got, power_steps(a, x, 3), atol=1e-9, strict=True)
    *copies, launches = np.diff(totals, 2, axis=0)[0]  # of one more step
    assert copies == [0, 0] and launches <= 8 and not framejit.stats().graph_breaks


@pytest.mark.parametrize("cls", [only_with_a_gpu(sparse.csr_array), sparse.coo_array])
def test_beside_a_gpus_matrix(cls, fake_cupy):
    a, x, y = matrix(cls, 3), normal(200, 3), normal(2, 300)
    got = framejit.compile(lambda x, y: (a @ x, y @ a))(fake_cupy.asarray(x), fake_cupy.asarray(y))
    for ours, scipys in zip(got, (a @ x, y @ a), strict=True):
        np.testing.assert_allclose(ours.get(), scipys, atol=1e-12, strict=True)


@pytest.mark.parametrize("share", [3, only_with_a_gpu(40)])
def test_gradients_pass_through(share, cuda):
    a, x = matrix(sparse.csr_array, share), normal(200, dtype=float)
    with framejit.config.patch(device="cuda"):
        got = framejit.grad(lambda x: ((a @ x) @ a).sum())(x)
    np.testing.assert_allclose(got, a.T @ a.sum(1), atol=1e-9)


def test_rows_far_longer_than_the_rest(cuda, must_compile):
    lengths = np.array([0, 5000, 1, 2047, 2048, 4096, 0, 30])
    a = sparse.csr_array(np.where(np.arange(5000) < lengths[:, None], whole(8, 5000) + 1.0, 0))
    x = whole(5000) * 1.0
    np.testing.assert_array_equal(framejit.compile(lambda: a @ x, device="cuda")(), a @ x)


def test_cupys_own_matrix_is_no_graph_break(fake_cupy, monkeypatch):
    class csr_matrix:
        __module__ = "cupyx.scipy.sparse._csr"

        def __init__(self, host):
            arrays = map(fake_cupy.asarray, (host.data, host.indices, host.indptr))
            self._shape, (self.data, self.indices, self.indptr) = host.shape, arrays

        def __matmul__(self, other):
            raise AssertionError("compiled code does not call CuPy")

        __matmul__.__module__ = __module__

    monkeypatch.setitem(
        sys.modules, "cupyx.scipy.sparse", types.SimpleNamespace(csr_matrix=csr_matrix)
    )
    monkeypatch.setattr(fake_cupy, "__version__", "14.0.1", raising=False)
    a, x = matrix(sparse.csr_array, 3), normal(200)
    got = framejit.compile(lambda a, x: a @ x + 1, fullgraph=True)(
        csr_matrix(a), fake_cupy.asarray(x)
    )
    np.testing.assert_allclose(got.get(), a @ x + 1, strict=True)
