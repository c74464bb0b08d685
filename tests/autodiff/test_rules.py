"""Every derivative rule against finite differences, and every scalar function has one."""

import pkgutil

import numpy as np
import pytest

import framejit
from framejit.ir.attention import attend, attend_backward
from framejit.ir.convolution import convolve
from framejit.ir.functions import PRIMITIVES
from framejit.mathlib import catalogue
from framejit.ops import derivatives
from framejit.ops.lookup import load_derivatives
from tests.autodiff.differences import assert_gradient

special = pytest.importorskip("scipy.special")
load_derivatives()
rng = np.random.default_rng(0)
A, B, C = rng.uniform(0.15, 0.85, (3, 7))
Z, W = rng.uniform(-0.8, 0.8, (2, 7)) + 1j * rng.uniform(0.2, 0.8, (2, 7))
M, N = rng.normal(size=(2, 7, 7))
SPD, ZM = M @ M.T + 7 * np.eye(7), M + 1j * N
WITH_ZEROS = np.array([[2.0, 0.0, 3.0, 0.5], [1.5, 2.0, -1.0, 4.0], [0.0, 2.0, 0.0, 1.0]])

UNARY = """positive negative square reciprocal sqrt exp exp2 expm1 log log2 log10 log1p sin cos tan
arcsin arccos arctan sinh cosh tanh arcsinh arctanh absolute conjugate""".split()  # noqa: SIM905
BINARY = ["add", "subtract", "multiply", "divide", "power", "float_power"]
REAL_BINARY = "hypot remainder fmod arctan2 logaddexp logaddexp2 copysign nextafter"
EXTREMES = ["maximum", "minimum", "fmax", "fmin"]


def primitive(name, plain=None):
    """A function that is traced as exactly this scalar function, which its own row may not use."""
    plain = plain or getattr(np, name)

    def function(*args):
        return plain(*args)

    def row(b, *args):
        return b.map(name, args, plain(*(np.ones(1, x.dtype) / 2 for x in args)).dtype)

    function.__framejit_row__ = row
    return function


ABSORB = primitive("absorb", lambda factor, product: product)
CASES = [
    *((name, primitive(name), (x,)) for name in UNARY for x in (A, Z)),
    *((name, primitive(name), args) for name in BINARY for args in ((A, B), (Z, W))),
    *((name, primitive(name), (A - 0.5, B)) for name in REAL_BINARY.split() + EXTREMES),
    *((name, primitive(name), (A, B)) for name in EXTREMES),
    *(
        (name, primitive(name), (A - 0.5,))
        for name in ["cbrt", "fabs", "radians", "deg2rad", "degrees", "rad2deg"]
    ),
    ("arccosh", np.arccosh, (A + 1,)),
    ("arccosh", np.arccosh, (Z,)),
    ("sign", np.sign, (Z,)),
    ("power", lambda a: a**3 + a**0.5 + a**-1.5 + a**0 + 2**a + (a - 0.5) ** 2.0, (A,)),
    ("identity", np.copy, (A,)),
    ("convert", lambda a: a.astype(complex) * 1j, (A,)),
    ("fma", primitive("fma", lambda a, b, c: a * b + c), (A, B, C)),
    ("absorb", lambda a, b: ABSORB(a, a * b), (A * (A > 0.5), B)),
    ("complex", primitive("complex", lambda a, b: a + 1j * b), (A, B)),
    ("real", lambda z: z[0].real * z, (Z,)),
    ("imag", lambda z: z[0].imag * z, (Z,)),
    ("where", lambda a, b: np.where(a > 0.5, a, b), (A, B)),
    ("clip", np.clip, (A, B - 0.2, C + 0.1)),
    ("ldexp", lambda a: np.ldexp(a, np.arange(7)), (A,)),
    ("heaviside", lambda b: np.heaviside(np.arange(7.0) - 2, b), (B,)),
    *(
        (f"scipy.special.{name}", getattr(special, name), (A,))
        for name in ("erf", "erfc", "ndtr", "expit", "logit")
    ),
    *((f"scipy.special.{n}", getattr(special, n), (A, B)) for n in ("xlogy", "xlog1py")),
    *((f"scipy.special.{n}", getattr(special, n), (A * 9 - 4,)) for n in ("gamma", "gammaln")),
    ("scipy.special._zeta", lambda q: special.zeta(2.5, q), (A + 1,)),
    *(
        (f"scipy.special.{n}", lambda x, f=getattr(special, n): f(np.arange(7), x), (A,))  # noqa: B008
        for n in ("eval_chebyt", "eval_hermite", "eval_hermitenorm")
    ),
    *(
        (f"{op}.{name}", lambda x, f=getattr(getattr(np, name), method), k=axis: f(x, k), (M,))  # noqa: B008
        for op, method in (("reduce", "reduce"), ("scan", "accumulate"))
        for name in ["add", "multiply", *EXTREMES]
        for axis in (0, 1)
    ),
    ("reduce.multiply", lambda x: np.prod(x, 1) + np.prod(x), (WITH_ZEROS,)),
    ("reduce.multiply", np.prod, (Z,)),
    ("scan.multiply", lambda x: np.cumprod(x, 1), (WITH_ZEROS,)),
    ("scan.multiply", np.cumprod, (Z,)),
    ("matmul", np.matmul, (M, N[:, :5])),
    ("matmul", np.matmul, (ZM, ZM.T)),
    *(("numpy.linalg.solve", np.linalg.solve, args) for args in ((SPD, A), (SPD + N, N), (ZM, Z))),
    ("numpy.linalg.solve", lambda a, b: np.linalg.solve(np.stack([a, a.T]), b), (SPD + N, A)),
    *((f"numpy.linalg.{n}", getattr(np.linalg, n), (x,)) for n in ("inv", "det") for x in (M, ZM)),
    *(("numpy.linalg.slogdet", lambda a: sum(np.linalg.slogdet(a)), (x,)) for x in (M, ZM)),
    *(("numpy.linalg.cholesky", np.linalg.cholesky, (x,)) for x in (SPD, SPD + 0.3j * N)),
    ("numpy.linalg.eigvalsh", np.linalg.eigvalsh, (M,)),
    ("numpy.linalg.eigh", lambda a: np.linalg.eigh(a)[1] ** 2 * np.linalg.eigh(a)[0], (M,)),
    ("numpy.linalg.svdvals", np.linalg.svdvals, (M[:, :5].copy(),)),
    ("order_statistics", lambda x: np.median(x), (M,)),
    ("order_statistics", lambda x: np.quantile(x, [0.3, 0.35, 1], 1), (M,)),
    ("order_statistics", lambda x, q: np.quantile(x, q[0], 0), (M, A)),
    ("numpy.sort", lambda x: np.sort(x, None), (M,)),
    *(
        (
            f"numpy.fft.{name}",
            lambda x, f=getattr(np.fft, name), n=n, norm=norm: f(x, n, norm=norm),  # noqa: B008
            (x,),
        )
        for name, x in (("fft", Z), ("fft", A), ("ifft", Z), ("rfft", A), ("irfft", Z))
        for n, norm in ((None, None), (10, "ortho"), (5, "forward"), (16, None))
    ),
]


def key_of(name):
    """A routine's rule is found by its function."""
    return pkgutil.resolve_name(name) if name.startswith("numpy.") else name


@pytest.mark.parametrize(("name", "fn", "args"), CASES, ids=[case[0] for case in CASES])
def test_rule(name, fn, args, monkeypatch):
    def loss(*args):
        y = np.ravel(fn(*args))
        return (y * np.exp(1j * (np.arange(y.size) + 1.0))).real.sum()

    rules = (
        derivatives.SCALAR_RULES if name in derivatives.SCALAR_RULES else derivatives.ARRAY_RULES
    )
    uses, rule = [], rules[key_of(name)]
    monkeypatch.setitem(rules, key_of(name), lambda use: uses.append(use) or rule(use))
    assert_gradient(loss, *args, backend="eager")
    assert uses


def test_every_rule_has_a_case():
    covered = {key_of(case[0]) for case in CASES}
    # Only 16-bit floats reach these, which are too coarse for differences. So the tests of their
    # kernels compare them with the tiled code's gradients, and need no GPU for that.
    covered |= {attend, attend_backward, convolve}
    assert covered == {*derivatives.SCALAR_RULES, *derivatives.ARRAY_RULES}


def test_every_function_of_floats_has_a_rule_or_is_known_to_lack_one():
    names = {fn for fn, kind in catalogue.rows() if kind in "fc"}
    names |= {fn for fn, primitive in PRIMITIVES.items() if "f" in primitive.kinds}
    predicates = {
        n for n in names if n.startswith(("is", "less", "greater", "logical")) or "equal" in n
    }
    predicates |= {"escalates", "vanishes"}
    steps = {"floor", "ceil", "trunc", "rint", "floor_divide", "spacing", "signbit"}
    lacking = {"scipy.special._riemann_zeta", "scipy.special.eval_chebyu"}
    assert names - predicates - steps - set(derivatives.SCALAR_RULES) == lacking


def test_ties_share_the_derivative():
    x = np.array([1.0, 3.0, 3.0, 0.0])
    assert framejit.grad(np.max)(x).tolist() == [0, 0.5, 0.5, 0]
    assert framejit.grad(lambda x: np.maximum(x, 0).sum())(x).tolist() == [1, 1, 1, 0.5]
