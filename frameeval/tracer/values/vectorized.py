"""`np.vectorize` and `np.frompyfunc`: loops over a Python function, which is inlined into them.

A `frompyfunc` gives an array of objects, nearly always converted at once. The graph holds one as
floats, beside the class of each, and an exit makes the objects only if they are still wanted.
"""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit.frameeval.resume import numpy_polyfills, rebuilding
from framejit.frameeval.tracer import data_model, variables
from framejit.frameeval.tracer.data_model import BuiltinMethod, Keywords, Model, Object
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, will_raise
from framejit.frameeval.tracer.values import op_calls
from framejit.frameeval.tracer.values.callables import is_callable
from framejit.frameeval.tracer.values.instances import Instance
from framejit.frameeval.tracer.values.iterators import unpack
from framejit.frameeval.tracer.variables import Application, Compound, Contents, Var, Vars
from framejit.guards import value_tests
from framejit.guards.conditions import Equals
from framejit.guards.sources import EMPTY, Computed
from framejit.shapes import product

Names = tuple[int | str, ...]
_NUMBERS = {*np.typecodes["AllInteger"], *"?efdFD"}


def _is_element(t: Trace, var: Var) -> bool:
    """Whether NumPy would pass on its elements as they are. A list's may be of several classes."""
    return t.class_of(var) in (str, type(None)) or variables.is_numeric(t.peek(var))


class ElementCall(Compound):
    """A call in which the arguments at some places are replaced by their elements.

    The loops are polyfills, but this is not: each pass over a loop would trace it again.
    """

    places: Names  # of all the arguments, of which the positional ones come first
    varying: Names
    function: Var
    arguments: Vars  # with the arrays that vary as vectors of one length


def _element_call(
    t: Trace, function: Var, given: dict[int | str, Var], varying: Names
) -> tuple[ElementCall, Var, Vars]:
    """With the number of calls, and the arrays that were broadcast."""
    arrays = {place: x for place in varying if variables.is_array(x := t.peek(given[place]))}
    shapes = (tuple(map(t.integer, array.shape)) for array in arrays.values())
    shape = op_calls.call(t, np.broadcast_shapes, *shapes)
    sizes = [t.size(size) for size in variables.children(shape)]
    for place, array in arrays.items():
        stretched = op_calls.call(t, np.broadcast_to, array, shape)
        given[place] = stretched if len(sizes) == 1 else op_calls.call(t, np.ravel, stretched)
    call = ElementCall(tuple(given), varying, function, tuple(given.values()))
    return call, t.integer(product(sizes)), tuple(arrays.values())


def _element(t: Trace, operand: Var, index: Var) -> Var:
    if t.is_varying_text(operand) or not variables.is_numeric(var := t.peek(operand)):
        return operand
    if index is None:
        vector = var if variables.is_array(var) else op_calls.call(t, np.ravel, var)
        return op_calls.call(t, operator.getitem, vector, 0)
    var = op_calls.call(t, operator.getitem, var, index) if variables.is_array(var) else t.look(var)
    return op_calls.call(t, np.ndarray.item, var) if data_model.is_numpy(var) else var


@data_model.handles(numpy_polyfills.call_at)
def _call_at(t: Trace, call: ElementCall, index: Var) -> Result:
    given = dict(zip(call.places, call.arguments, strict=True))
    given |= {place: _element(t, given[place], index) for place in call.varying}
    args = [var for place, var in given.items() if isinstance(place, int)]
    kwargs = {place: var for place, var in given.items() if isinstance(place, str)}
    return data_model.call(t, call.function, args, kwargs)


@data_model.handles(numpy_polyfills.store_at)
def _store_at(t: Trace, results: Vars, index: Var, found: Var) -> None:
    items = t.look(found) if len(results) > 1 else (found,)
    if type(items) is not tuple or len(items) != len(results):
        will_raise("A vectorised function gives too many results or too few")
    for result, item in zip(results, items, strict=True):
        number = data_model.operand(t, item)
        if not (variables.is_scalar(number) or variables.is_scalar_union(number)):
            data_model.opaque("numpy.vectorize", numpy=True)
        t.b.begin_operation()  # A failed check starts the whole call again.
        op_calls.call(t, operator.setitem, result, index, number)


def _call_vectorized(
    t: Trace,
    function: Var,
    codes: str | None,
    excluded: Names,
    args: Sequence[Var],
    kwargs: Keywords,
) -> Result:
    given: dict[int | str, Var] = dict([*enumerate(args), *kwargs.items()])
    places = tuple(place for place in given if place not in excluded)
    if not places:
        return data_model.call(t, function, args, kwargs)
    are_numbers = codes is None or (codes and set(codes) <= _NUMBERS)
    if not (are_numbers and all(_is_element(t, given[place]) for place in places)):
        data_model.opaque("numpy.vectorize", numpy=True)
    dtypes = codes and tuple(map(np.dtype, codes))
    loop = _element_call(t, function, given, places)
    return data_model.polyfill(t, numpy_polyfills.vectorized, *loop, dtypes)


class NewVectorized(Compound, Model):
    cls = np.vectorize
    otypes: Any  # as it was given
    codes: str | None
    excluded: Names
    function: Var

    def construction(self) -> Application:
        return Application(np.vectorize, (self.function, self.otypes, None, self.excluded))

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        return _call_vectorized(t, self.function, self.codes, self.excluded, args, kwargs)


@data_model.handles(np.vectorize)
def _new_vectorized(t: Trace, /, pyfunc: Var, otypes: Var = None, *, excluded: Var = None) -> Var:
    def constants(var: Var) -> tuple[Any, ...]:
        return t.constant(unpack(t, var), "an option of `vectorize`")

    if not is_callable(t, pyfunc):
        will_raise("The first argument of `vectorize` is not callable")
    names = () if t.look(excluded) is None else constants(excluded)
    given = None if t.look(otypes) is None else constants(otypes)
    options = value_tests.vectorize_options(t.fold(np.vectorize, abs, given, None, names))
    if options is None:
        data_model.opaque("numpy.vectorize", numpy=True)
    is_text = t.class_of(otypes) is str
    return NewVectorized(t.constant(otypes, "`otypes`") if is_text else given, *options, pyfunc)


class OutsideVectorized(Instance):
    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        assert self.source is not None
        options = value_tests.vectorize_options(self.example)
        source = Computed(value_tests.vectorize_options, self.source, "options")
        t.inputs.require(Equals(source, options))
        if options is None or t.fields(self):
            data_model.opaque("numpy.vectorize", numpy=True)
        return _call_vectorized(t, t.field(self, "pyfunc"), *options, args, kwargs)


# `frompyfunc`


class Numbers(Contents, made_by=rebuilding.object_array):
    values: Var
    classes: Var  # by their places in `rebuilding.NUMBER_CLASSES`


class ObjectArray(Object):
    def _converted(self, t: Trace, dtype: Var) -> Var:
        wanted = t.fold(np.dtype, t.constant(dtype, "a dtype"))
        if wanted not in (np.float64, np.int64, np.bool_):
            data_model.refuse_operand(t, self)
        values, classes = t.contents(self).parts
        if wanted == np.int64:  # `int` raises for a float that has no such value
            are_whole = op_calls.call(t, np.less, classes, rebuilding.NUMBER_CLASSES.index(float))
            t.b.check(t.value(op_calls.call(t, bool, op_calls.call(t, np.all, are_whole))), "ints")
        return op_calls.call(t, np.ndarray.astype, values, wanted)

    def attribute(self, t: Trace, name: str) -> Result:
        if name in ("shape", "ndim", "size"):
            return op_calls.attribute(t, t.contents(self).parts[0], name)
        return BuiltinMethod(name, self) if name == "astype" else Model.attribute(self, t, name)

    def method_astype(self, t: Trace, dtype: Var) -> Var:
        return self._converted(t, dtype)

    def take_over(self, t: Trace, function: object, args: Sequence[Var], kwargs: Keywords) -> Var:
        dtypes = [*args[1:], *kwargs.values()]
        is_conversion = function in (np.array, np.asarray) and set(kwargs) <= {"dtype"}
        return self._converted(t, *dtypes) if is_conversion and len(dtypes) == 1 else EMPTY

    def truth(self, t: Trace) -> Result:
        data_model.refuse_operand(t, self)


@data_model.handles(numpy_polyfills.as_objects)
def _as_objects(t: Trace, values: Var, classes: Var) -> Var:
    return t.new(ObjectArray(np.ndarray), Numbers(values, classes))


class PythonUfunc(Model):
    def definition(self, t: Trace) -> tuple[Var, int, int]:
        """Its function, and its numbers of operands and results."""
        raise NotImplementedError

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        function, operands, results = self.definition(t)
        has_array = any(variables.is_array(x := t.peek(arg)) and x.shape for arg in args)
        is_plain = has_array and all(_is_element(t, arg) for arg in args)
        if kwargs or not is_plain or (operands, results) != (len(args), 1):
            data_model.opaque("numpy.frompyfunc", numpy=True)
        loop = _element_call(t, function, dict(enumerate(args)), tuple(range(operands)))
        return data_model.polyfill(t, numpy_polyfills.from_python, *loop)

    def attribute(self, t: Trace, name: str) -> Result:
        is_known = name == "accumulate"
        return BuiltinMethod(name, self.var) if is_known else Model.attribute(self, t, name)

    def method_accumulate(self, t: Trace, array: Var, /, *, dtype: Var = None) -> Result:
        function, *counts = self.definition(t)
        is_vector = variables.is_array(x := t.look(array)) and len(x.shape) == 1
        if counts != [2, 1] or not is_vector or t.look(dtype) is not object:
            data_model.opaque("numpy.frompyfunc", numpy=True)
        return data_model.polyfill(t, numpy_polyfills.accumulate_from_python, function, array)


class NewPythonUfunc(Compound, PythonUfunc):
    cls = np.ufunc
    operands: int
    results: int
    function: Var

    def construction(self) -> Application:
        return Application(np.frompyfunc, (self.function, self.operands, self.results))

    def definition(self, t: Trace) -> tuple[Var, int, int]:
        return self.function, self.operands, self.results


@data_model.handles(np.frompyfunc)
def _new_python_ufunc(t: Trace, function: Var, /, nin: Var, nout: Var) -> Var:
    counts = t.constant((nin, nout), "a number of operands")
    if not is_callable(t, function):
        will_raise("The first argument of `frompyfunc` is not callable")
    t.fold(np.frompyfunc, abs, *counts)
    return NewPythonUfunc(counts[0], counts[1], function)


class OutsidePythonUfunc(PythonUfunc, Object):
    def definition(self, t: Trace) -> tuple[Var, int, int]:
        assert self.source is not None
        source = Computed(value_tests.python_function_of, self.source, "the function of")
        function = t.inputs.outside(source, value_tests.python_function_of(self.example))
        counts = (t.inputs.attribute(self, name) for name in ("nin", "nout"))
        operands, results = t.constant(tuple(counts), "a number of operands")
        return function, operands, results
