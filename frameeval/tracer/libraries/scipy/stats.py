"""`scipy.stats`: the densities, probabilities and quantiles of the common distributions.

A distribution's own formulas are inlined, under the wrappers of `stats_polyfills`. Freezing one
takes SciPy half a millisecond, so a graph holds only the parameters until an exit needs the object.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

import numpy as np
from scipy.stats import _continuous_distns, _covariance, _distn_infrastructure, _multivariate

from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.tracer import error_modes, object_code
from framejit.frameeval.tracer.data_model import (
    BuiltinMethod,
    Handler,
    Keywords,
    Model,
    call,
    handles,
    immediate,
    opaque,
    polyfill,
    run_handler,
)
from framejit.frameeval.tracer.libraries.scipy import stats_polyfills, stats_wrappers
from framejit.frameeval.tracer.libraries.scipy.stand_ins import name_of, stand_in
from framejit.frameeval.tracer.libraries.support import Support
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values import op_calls
from framejit.frameeval.tracer.values.python_operators import get_attribute
from framejit.frameeval.tracer.variables import Application, Compound, Var, children
from framejit.interop import scipy_stats
from framejit.ops import Row

# Their formulas work element by element, and pass a NaN through.
CONTINUOUS = """norm uniform expon lognorm gamma beta t chi2 f weibull_min laplace logistic cauchy
    chi gumbel_l gumbel_r halfcauchy halfnorm invgamma maxwell pareto rayleigh""".split()  # noqa: SIM905
DISCRETE = ["poisson", "binom", "nbinom", "geom", "bernoulli"]
_CUMULATIVE = "cdf", "logcdf", "sf", "logsf", "ppf", "isf"
METHODS = {
    "continuous": ("pdf", "logpdf", *_CUMULATIVE),
    "discrete": ("pmf", "logpmf", *_CUMULATIVE),
}
_KINDS = {
    f"scipy.stats._{kind}_distns.{name}_gen": kind
    for kind, names in (("continuous", CONTINUOUS), ("discrete", DISCRETE))
    for name in names
}
_WRAPPER = stats_polyfills.evaluate.__code__
_FORMULAS = "_distn_infrastructure", "_continuous_distns", "_discrete_distns", "_multivariate"
_NUMBERS = int, float, np.generic, list, tuple, range

error_modes.ON_VECTORS.append(_WRAPPER)


# Operands


@handles(stats_polyfills.row)
def _apply(t: Trace, name: str, /, *args: Var) -> Var:
    return op_calls.apply(t, Row("a distribution", getattr(stats_wrappers, name)), args, {})


def _as_argument(t: Trace, var: Var, is_shape: bool = False) -> Var:
    cls = t.class_of(var)
    if cls is not np.ndarray and not issubclass(cls, _NUMBERS):
        refuse(f"A distribution is given a `{cls.__name__}`", "unsupported-argument")
    return _apply(t, "argument", t.choose(var), is_shape)


handles(stats_polyfills.spare)(Trace.spare)


def _in_formulas(replacement: Callable[..., Any]) -> Handler:
    def trace(t: Trace, /, *args: Var, **kwargs: Var) -> Result:
        if not any(frame.code is _WRAPPER for frame in t.state.frames):
            opaque(f"scipy's {replacement.__name__}")
        return polyfill(t, replacement, *args, **kwargs)

    return trace


if "xpx" in vars(_continuous_distns):
    handles(_continuous_distns.xpx.apply_where)(_in_formulas(stats_polyfills.apply_where))
if "_lazywhere" in vars(_continuous_distns):
    handles(_continuous_distns._lazywhere)(_in_formulas(stats_polyfills.lazy_where))


# Distributions of one variable


def _kind_of(t: Trace, distribution: Var) -> str:
    cls = t.class_of(distribution)
    if (kind := _KINDS.get(f"{cls.__module__}.{cls.__qualname__}")) is None:
        opaque(f"{cls.__module__}.{cls.__qualname__}")
    return kind


def _parameters(t: Trace, distribution: Var, args: Sequence[Var], kwargs: Keywords) -> list[Var]:
    """The shapes, `loc` and any `scale`. SciPy binds them by code that each instance compiles."""
    object_code.shun(t)
    listed = t.constant(immediate(get_attribute(t, distribution, "shapes"), "shapes"), "a name")
    placing: Keywords = {"loc": 0, "scale": 1}
    if _kind_of(t, distribution) == "discrete":
        del placing["scale"]
    names = [*(listed or "").replace(",", " ").split(), *placing]
    given = placing | dict(zip(names, args, strict=False)) | kwargs
    if len(args) > len(names) or given.keys() != set(names) or kwargs.keys() & names[: len(args)]:
        opaque("a distribution with these arguments")
    return [given[name] for name in names]


def _with_first(method: FunctionType, args: Sequence[Var], kwargs: Keywords) -> Sequence[Var]:
    """The positional arguments, with the first of them taken out of the keywords if it is there."""
    first = method.__code__.co_varnames[1]
    if not args and first not in kwargs:
        opaque(name_of(method))
    return args or [kwargs.pop(first)]


def _evaluate(
    function: FunctionType, t: Trace, distribution: Var, /, *args: Var, **kwargs: Var
) -> Result:
    kind, method = _kind_of(t, distribution), function.__code__.co_name
    if method not in METHODS[kind]:
        opaque(name_of(function))
    x, *rest = _with_first(function, args, kwargs)
    found = _parameters(t, distribution, rest, kwargs)
    count = len(found) - (2 if kind == "continuous" else 1)
    shapes = tuple(_as_argument(t, each, is_shape=True) for each in found[:count])
    x, *placing = (_as_argument(t, each) for each in (x, *found[count:]))
    mask = class_entry(t.class_of(distribution), "_support_mask")
    is_open = mask is _distn_infrastructure.rv_generic._open_support_mask
    return polyfill(t, stats_polyfills.evaluate, distribution, method, is_open, x, shapes, *placing)


class Frozen(Compound, Model, made_by=scipy_stats.freeze):
    cls: type
    distribution: Var
    args: Var
    keywords: Var  # as pairs

    def attribute(self, t: Trace, name: str) -> Result:
        is_compiled = name in METHODS[_kind_of(t, self.distribution)]
        return BuiltinMethod(name, self) if is_compiled else super().attribute(t, name)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        x, *others = _with_first(getattr(self.cls, name), args, kwargs := dict(kwargs))
        if others or kwargs:
            opaque(f"{self.cls.__name__}.{name}")
        pairs = map(children, children(t.look(self.keywords)))
        keywords = {t.constant(key, "a keyword"): value for key, value in pairs}
        method = t.inputs.class_attribute(t.class_of(self.distribution), name)
        return call(t, method, [self.distribution, x, *children(t.look(self.args))], keywords)


def _freeze(t: Trace, distribution: Var, /, *args: Var, **kwargs: Var) -> Var:
    _parameters(t, distribution, args, kwargs)
    t.spare(400_000)
    cls = getattr(_distn_infrastructure, f"rv_{_kind_of(t, distribution)}_frozen")
    return Frozen(cls, t.look(distribution), args, tuple(kwargs.items()))


# The multivariate normal distribution


class FrozenNormal(Compound, Model):
    cls = _multivariate.multivariate_normal_frozen
    family: Var
    mean: Var
    covariance: Var
    as_it_was: Var
    allow_singular: Var
    whitening: Var
    log_determinant: Var

    def construction(self) -> Application:
        given = self.family, self.mean, self.covariance, self.as_it_was, self.allow_singular
        return Application(scipy_stats.freeze_normal, given)

    def attribute(self, t: Trace, name: str) -> Result:
        return (
            BuiltinMethod(name, self) if name in ("pdf", "logpdf") else super().attribute(t, name)
        )

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        def evaluate(t: Trace, x: Var) -> Result:
            size = op_calls.call(t, len, self.mean)
            parts = size, self.mean, self.whitening, self.log_determinant
            return polyfill(t, stats_polyfills.normal_density, self.family, name, x, *parts)

        return run_handler(t, evaluate, args, kwargs)


handles(stats_polyfills.new_frozen_normal)(lambda t, *parts: FrozenNormal(*parts))


def _of_exactly(cls: type, handler: Handler) -> Handler:
    """For a method whose callees a subclass may have overridden."""

    def trace(t: Trace, instance: Var, /, *args: Var, **kwargs: Var) -> Result:
        if t.class_of(instance) is not cls:
            opaque(t.name_of(instance))
        return handler(t, instance, *args, **kwargs)

    return trace


def _recognise(function: FunctionType) -> Handler | None:
    family = _multivariate.multivariate_normal_gen
    match name_of(function).removeprefix("scipy.stats.").split("."):
        case "_distn_infrastructure", "rv_generic", "__call__" | "freeze":
            return _freeze
        case "_distn_infrastructure", "rv_continuous" | "rv_discrete", name if name[0] != "_":
            return functools.partial(_evaluate, function)
        case "_multivariate", "multivariate_normal_gen", "pdf" | "logpdf" as name:
            unfrozen = stand_in(function, stats_polyfills.multivariate_normal, method=name)
            return _of_exactly(family, unfrozen)
        case "_multivariate", "multivariate_normal_gen", "__call__":
            return _of_exactly(family, stand_in(function, stats_polyfills.freeze_normal))
        case "_multivariate", "multivariate_normal_frozen", "pdf" | "logpdf" as name:
            more = {"method": name, "by_eigenvectors": _covariance.CovViaPSD}
            frozen = stand_in(function, stats_polyfills.frozen_normal, **more)
            return _of_exactly(FrozenNormal.cls, frozen)
    return None


def _inlines(function: FunctionType) -> bool:
    """The formulas and their helpers, and the methods that a frozen distribution passes on."""
    module, *owner, name = name_of(function).removeprefix("scipy.stats.").split(".")
    if module == "_distn_infrastructure" and owner and owner[0].endswith("_frozen"):
        return any(name in methods for methods in METHODS.values())
    return module in _FORMULAS and name.startswith("_") and not name.startswith("__")


SUPPORT = Support(recognise=_recognise, inlines=_inlines)
