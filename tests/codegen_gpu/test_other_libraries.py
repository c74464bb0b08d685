"""Objects, records, dates, pandas, SciPy and callbacks: beside a GPU's work, and under `grad`."""

import decimal

import numpy as np
import pandas as pd
import pytest
from scipy import integrate, linalg, sparse

import framejit
from framejit.errors import UsageError
from tests.codegen_gpu.emulator import emulated

X = np.linspace(0.5, 2, 40)
RECORDS = np.array([(k, k % 3) for k in range(40)], [("a", "f8"), ("b", "i4")])
DATES = np.arange(40).astype("M8[D]")
MASKED = np.ma.masked_array(X, X > 1.5)
FRAME = pd.DataFrame({"a": X, "b": X[::-1]})
MATRIX = sparse.csr_array(2 * np.eye(40) + np.eye(40, k=1))


def objects(x):
    total = 0
    for k in range(20):
        total += decimal.Decimal(k)
    return (x * float(total)).sum()


def records(x):
    return (x * RECORDS["a"]).sum()


def dates(x):
    return (x * ((DATES - DATES[0]) / np.timedelta64(1, "D"))).sum()


def frames(x):
    return (x * (FRAME["a"] + FRAME["b"]).to_numpy()).sum()


def sparse_product(x):
    return ((MATRIX @ x) * x).sum()


def lapack(x):
    return linalg.solve(9 * np.eye(40) + np.outer(x, x), x).sum()


def callback(x):
    return integrate.quad(lambda t: t * x[3], 0, 1)[0] * (x * x).sum()


REFUSED = {
    objects: "decimal.Decimal",
    records: "fields of records",
    dates: "timedelta64",
    lapack: "scipy.linalg.solve",
    callback: "solver's callback",
}


@pytest.mark.parametrize("function", [*REFUSED, frames, sparse_product])
def test_a_gpu_gives_the_same_result(function):
    with emulated("cuda") as device:
        before = device.launcher.counters()["launches"]
        assert framejit.compile(function, device="cuda")(X) == pytest.approx(function(X))
        assert device.launcher.counters()["launches"] > before


@pytest.mark.parametrize("function", REFUSED)
def test_grad_refuses_by_name_with_the_line(function):
    with pytest.raises(UsageError, match=REFUSED[function]) as raised:
        framejit.grad(function)(X)
    line = function.__code__.co_firstlineno + (3 if function is objects else 1)
    assert f"test_other_libraries.py:{line} " in str(raised.value)


def test_grad_passes_through_columns_and_sparse_products():
    np.testing.assert_allclose(framejit.grad(frames)(X), X + X[::-1])
    np.testing.assert_allclose(framejit.grad(sparse_product)(X), (MATRIX + MATRIX.T) @ X)


@pytest.mark.parametrize(
    "text",
    [
        "FRAME['a'] + FRAME['b']",
        "MASKED * 2",
        "DATES - DATES[0]",
        "RECORDS[RECORDS['a'] > 30]",
        "np.zeros(3, 'M8[D]')",
        "MATRIX * 2",
    ],
)
@pytest.mark.parametrize("form", ["lambda x: (x * 2, {})", "lambda x: ({}, x * 2)[::-1]"])
@pytest.mark.usefixtures("must_compile")
def test_they_stay_on_the_host_beside_device_arrays(text, form, fake_cupy):
    doubled, got = framejit.compile(eval(form.format(text)))(fake_cupy.asarray(X))
    np.testing.assert_array_equal(doubled.get(), X * 2)
    assert repr(got) == repr(eval(text))
