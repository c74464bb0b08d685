"""Programs around one of NumPy's routines: transforms, sorts, linear algebra and histograms."""

import importlib

import numpy as np

from tools.gpu_benchmark.program import Program

MILLIONS = 4_000_000


def spectral_solver(u):
    """Allen and Cahn's equation, with the diffusion taken implicitly."""
    rows, columns = np.fft.fftfreq(u.shape[0]), np.fft.rfftfreq(u.shape[1])
    damping = 1 / (1 + 4 * (rows[:, None] ** 2 + columns**2))
    for _ in range(20):
        u = np.fft.irfft2(np.fft.rfft2(u + 0.1 * (u - u * u * u)) * damping, u.shape)
    return u


def fft(x):
    return np.fft.fft(x)


def fft2(x):
    return np.fft.fft2(x)


def sort_then_mean(x):
    return np.sort(x)[len(x) // 10 : -len(x) // 10].mean() + 1


def sort(x):
    return np.sort(x)


def argsort(x):
    return x[np.argsort(x)]


def median(x):
    return np.median(x, axis=-1)


def largest(x):
    return np.partition(x, len(x) - 10)[len(x) - 10 :].sum()


def unique(x):
    return np.unique(x, return_counts=True)[1]


def histogram(x):
    return np.histogram(x, 100, (-4.0, 4.0))[0]


def bincount(x):
    return np.bincount(x)


def searchsorted(table, x):
    return np.searchsorted(table, x)


def sparse_steps(a, x):
    for _ in range(20):
        x = a @ x + 1
    return x


def solve(a, b):
    return np.linalg.solve(a, b)


def inverse(a):
    return np.linalg.inv(a)


def log_determinant(a):
    return np.linalg.slogdet(a)[1]


def cholesky(a):
    return np.linalg.cholesky(a)


def eigenvalues(a):
    return np.linalg.eigh(a)[0]


def singular_values(a):
    return np.linalg.svd(a, full_matrices=False)[1]


def qr(a):
    return np.linalg.qr(a)[0]


def least_squares(a, b):
    return np.linalg.lstsq(a, b)[0]


def _normal(*shapes, dtype="float64"):
    return lambda xp, rng: tuple(rng.standard_normal(shape).astype(dtype) for shape in shapes)


def _integers(high, dtype):
    return lambda xp, rng: ((rng.random(MILLIONS) * high).astype(dtype),)


def _definite(*shape):
    def inputs(xp, rng):
        a = rng.standard_normal(shape)
        return (a @ a.swapaxes(-1, -2) + xp.eye(shape[-1]),)

    return inputs


def _phases(xp, rng):
    """Between the two stable states. Far outside them, the explicit step would blow up."""
    return (2 * rng.random((2048, 2048)) - 1,)


def _needs_pivots(xp, rng):
    a, b = _normal((2048, 2048), 2048)(xp, rng)
    a[0, 0] = 0
    return a, b


def _sparse(longest):
    """A million rows of five entries, but for the first."""

    def inputs(xp, rng):
        rows = 1_000_000
        pointers = (longest + 5 * xp.arange(-1, rows)).astype("int32")
        pointers[0], count = 0, longest + 5 * (rows - 1)
        columns = (rng.random(count) * rows).astype("int32")
        columns[:longest] = xp.arange(longest)
        parts = rng.random(count) / 5, columns, pointers
        matrix = importlib.import_module("cupyx.scipy.sparse").csr_matrix(parts, (rows, rows))
        return matrix, rng.random(rows)

    return inputs


def _table(xp, rng):
    return xp.sort(rng.standard_normal(100_000)), rng.standard_normal(MILLIONS)


_CASES = {
    spectral_solver: {"2048": _phases},
    fft: {
        "4096": _normal(4096, dtype="complex128"),
        "rows": _normal((4096, 1024), dtype="complex64"),
    },
    fft2: {"2048": _normal((2048, 2048), dtype="complex128")},
    sort_then_mean: {name: _normal(MILLIONS, dtype=name) for name in ("float64", "float32")},
    sort: {
        **{str(count): _normal(count) for count in (1000, 30_000, 250_000, 500_000)},
        "10 million": _normal(10_000_000, dtype="float32"),
        "40 million": _normal(40_000_000, dtype="float32"),
        "in order": lambda xp, rng: (xp.arange(MILLIONS, dtype="float32"),),
        "int32": _integers(2**31, "int32"),
        "int64": _integers(2**62, "int64"),
        "rows": _normal((4000, 1000)),
    },
    argsort: {"float64": _normal(MILLIONS), "int32": _integers(2**31, "int32")},
    median: {"all": _normal(MILLIONS), "rows": _normal((4000, 1000))},
    largest: {"10": _normal(MILLIONS)},
    unique: {"int64": _integers(1000, "int64")},
    histogram: {"100": _normal(MILLIONS)},
    bincount: {"100": _integers(100, "int64")},
    searchsorted: {"float64": _table},
    sparse_steps: {"even": _sparse(5), "one long row": _sparse(100_000)},
    solve: {
        "2048": _normal((2048, 2048), 2048),
        "256": _normal((256, 256), 256),
        "needs pivots": _needs_pivots,
        "64": _normal((64, 64), 64),
        "stack": _normal((20_000, 16, 16), (20_000, 16, 1)),
    },
    inverse: {"1024": _normal((1024, 1024))},
    log_determinant: {"1024": _normal((1024, 1024))},
    cholesky: {"2048": _definite(2048, 2048), "stack": _definite(20_000, 16, 16)},
    eigenvalues: {"512": _definite(512, 512), "stack": _definite(2000, 16, 16)},
    singular_values: {"256": _normal((512, 256)), "stack": _normal((2000, 16, 8))},
    qr: {"512": _normal((2048, 512))},
    least_squares: {"100": _normal((10_000, 100), 10_000)},
}
PROGRAMS = [
    Program(source, inputs, label=f"{source.__name__}, {name}")
    for source, cases in _CASES.items()
    for name, inputs in cases.items()
]
