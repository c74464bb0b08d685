"""SciPy's sparse matrices times the device's arrays."""

import numpy as np
import pytest
from scipy import sparse

import framejit
from tests.codegen_gpu.programs import normal, whole
from tests.codegen_gpu.routines.checks import copies_made


def matrix(cls, share):
    return cls(np.where(whole(300, 200) < share, normal(300, 200, dtype=float), 0))


def power_steps(a, x):
    for _ in range(4):
        x = (a @ x) @ a / 100
    return x


@pytest.mark.parametrize(
    ("cls", "share"), [(sparse.csr_array, 40), (sparse.csc_matrix, 3), (sparse.coo_matrix, 3)]
)
def test_the_matrix_goes_up_once_for_a_loop(cls, share, cuda):
    a, x = matrix(cls, share), normal(200, dtype=float)
    got, *copies = copies_made(cuda, framejit.compile(power_steps, device="cuda"), a, x)
    np.testing.assert_allclose(got, power_steps(a, x), atol=1e-9, strict=True)
    assert copies == [4, 1] and not framejit.stats().graph_breaks


@pytest.mark.parametrize("cls", [sparse.csr_array, sparse.coo_array])
def test_beside_a_gpus_matrix(cls, fake_cupy):
    a, x, y = matrix(cls, 3), normal(200, 3), normal(2, 300)
    got = framejit.compile(lambda x, y: (a @ x, y @ a))(fake_cupy.asarray(x), fake_cupy.asarray(y))
    for ours, scipys in zip(got, (a @ x, y @ a), strict=True):
        np.testing.assert_allclose(ours.get(), scipys, atol=1e-12, strict=True)


@pytest.mark.parametrize("share", [3, 40])
def test_gradients_pass_through(share, cuda):
    a, x = matrix(sparse.csr_array, share), normal(200, dtype=float)
    with framejit.config.patch(device="cuda"):
        got = framejit.grad(lambda x: ((a @ x) @ a).sum())(x)
    np.testing.assert_allclose(got, a.T @ a.sum(1), atol=1e-9)
