"""Functions, which are inlined, and what wraps them: bound methods, `partial` and generators."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable, Sequence
from typing import NoReturn, TypeAlias

from framejit.frameeval.guesses.classes import class_entry, package_of
from framejit.frameeval.resume import polyfills, rebuilding, stand_ins
from framejit.frameeval.resume.patches import counts_references
from framejit.frameeval.tiering.libraries import is_opaque, library_of
from framejit.frameeval.tracer import data_model, heap, limits, variables
from framejit.frameeval.tracer.data_model import Handler, Keywords, Model, Object, Wrapper
from framejit.frameeval.tracer.outside_values import Inputs
from framejit.frameeval.tracer.path_state import Frame, Inline, Restart, Result, Role, Suspended
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values.containers.dicts import Dict, new_dict
from framejit.frameeval.tracer.variables import Outside, Var, Vars
from framejit.guards.conditions import Is
from framejit.guards.sources import EMPTY, Attribute
from framejit.installation import is_polyfill_file
from framejit.ir import Unsupported

_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_ITERABLE_COROUTINE
_READABLE = ("__name__", "__qualname__", "__doc__", "__module__")
# Each gives the handler of a Python function whose code cannot be named beforehand, or None.
RECOGNISERS: list[Callable[[types.FunctionType], Handler | None]] = []
Home: TypeAlias = "OutsideFunction | Callable[..., object]"  # the second is a polyfill


def recognised(function: types.FunctionType) -> Handler | None:
    return next(filter(None, (recognise(function) for recognise in RECOGNISERS)), None)


class Function(Model):
    code: types.CodeType

    def home(self) -> Home:
        """The outside function, or the polyfill, whose globals it uses."""
        raise NotImplementedError

    def cells(self, t: Trace) -> Vars:
        return ()

    def positional_defaults(self, t: Trace) -> Vars:
        raise NotImplementedError

    def keyword_default(self, t: Trace, name: str) -> Var:
        raise NotImplementedError

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        """A frame to run, or an unstarted generator."""
        code = self.code
        if code.co_flags & _ASYNCHRONOUS:
            refuse(f"`{code.co_name}` is asynchronous", "unsupported-syntax")
        _break_if_counting(t, code)
        arguments = self._bind(t, args, kwargs)
        if code.co_flags & inspect.CO_GENERATOR:
            generator = Generator(types.GeneratorType)
            generator.stand_in = stand_ins.stand_in_of(self.var)
            return t.new(generator, Unstarted(self.var, tuple(arguments)))
        frame = self.new_frame(t, arguments)
        if frame.role is Role.POLYFILL:
            is_exact = (code.co_filename, code.co_qualname.partition(".")[0]) in polyfills.RESUMABLE
            frame.is_stand_in = frame.only_replays = self.var is not polyfills.construct
            frame.resumable = not frame.is_stand_in or (is_exact and t.feedback.resumes_anywhere)
        return Inline(frame)

    def _bind(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> list[Var]:
        code = self.code
        positional, named = code.co_argcount, code.co_argcount + code.co_kwonlyargcount
        bound = [*args[:positional], *[EMPTY] * (named - min(len(args), positional))]
        wrong = f"`{code.co_name}` is called with the wrong arguments"
        if code.co_flags & inspect.CO_VARARGS:
            bound.append(tuple(args[positional:]))
        elif len(args) > positional:
            will_raise(wrong)
        extra = {}
        for name, value in kwargs.items():
            if name in code.co_varnames[code.co_posonlyargcount : named]:
                index = code.co_varnames.index(name)
                if bound[index] is not EMPTY:
                    will_raise(wrong)
                bound[index] = value
            else:
                extra[name] = value
        if code.co_flags & inspect.CO_VARKEYWORDS:
            bound.append(new_dict(t, extra))
        elif extra:
            will_raise(wrong)
        for index in [index for index in range(named) if bound[index] is EMPTY]:
            if index >= positional:
                bound[index] = self.keyword_default(t, code.co_varnames[index])
            elif positional - index <= len(defaults := self.positional_defaults(t)):
                bound[index] = defaults[index - positional]
            if bound[index] is EMPTY:
                will_raise(wrong)
        return bound

    def new_frame(self, t: Trace, arguments: Sequence[Var]) -> Frame:
        program = t.feedback.program(self.code)
        if len(t.state.frames) >= limits.INLINE_DEPTH:
            refuse("Calls are nested too deeply", "limit")
        frame = Frame(program, self.var, list(arguments), [], caller=t.b.origin)
        frame.locals += [EMPTY] * (len(program.names) - len(arguments))
        if is_polyfill_file(self.code.co_filename):
            frame.role = Role.POLYFILL
        elif _is_library(t, self.code):
            frame.role = Role.LIBRARY
        t.calls += 1
        frame.call, frame.entry_depth, frame.entry_step = t.calls, t.state.scope.depth, t.steps
        frame.entry_size, frame.arguments = t.graph_size(), tuple(arguments)
        return frame


class Polyfill(Wrapper[Callable[..., object]], Function):
    def __init__(self, function: Callable[..., object]) -> None:
        super().__init__(function)
        self.code = function.__code__

    def home(self) -> Home:
        return self.var

    def positional_defaults(self, t: Trace) -> Vars:
        return self.var.__defaults__ or ()

    def keyword_default(self, t: Trace, name: str) -> Var:
        return (self.var.__kwdefaults__ or {}).get(name, EMPTY)


class OutsideFunction(Function, Object):
    @staticmethod
    def of(inputs: Inputs, outside: Outside) -> OutsideFunction:
        """A function by its code, and not its identity: another closure will do as well."""
        if not isinstance(found := inputs.realised.get(outside), OutsideFunction):
            inputs.class_of(outside)
            found = OutsideFunction(types.FunctionType, outside.source, outside.example)
            found.code = outside.example.__code__
            inputs.require(Is(Attribute(outside.source, "__code__"), found.code))
            inputs.realised[outside] = found
        return found

    def home(self) -> OutsideFunction:
        return self

    def cells(self, t: Trace) -> Vars:
        return t.inputs.items(t.inputs.attribute(self, "__closure__"))

    def positional_defaults(self, t: Trace) -> Vars:
        return variables.children(t.look(t.inputs.attribute(self, "__defaults__")))

    def keyword_default(self, t: Trace, name: str) -> Var:
        table = t.look(t.inputs.attribute(self, "__kwdefaults__"))
        return table.lookup(t, name) if isinstance(table, Dict) else EMPTY

    def truth(self, t: Trace) -> Result:
        return True

    def attribute(self, t: Trace, name: str) -> Result:
        if name not in _READABLE and class_entry(types.FunctionType, name) is not EMPTY:
            refuse(f"The attribute `{name}` of a `function` is not compiled")
        found = t.inputs.attribute(self, name)
        return found if t.is_present(found) else EMPTY

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        function, marks = self.example, vars(self.example)
        if marks.get("__framejit_disabled__") is True:
            t.look(t.inputs.attribute(self, "__framejit_disabled__"))
            refuse(f"`{function.__qualname__}` is marked with `framejit.disable`", "explicit")
        # By its code, which is guarded, and not by a mark that `functools.wraps` would copy.
        if handler := data_model.handler_of(self.code) or recognised(function):
            return data_model.run_handler(t, handler, args, kwargs)
        is_installed = library_of(self.code.co_filename) not in (None, "framejit")
        if is_opaque(package_of(function), self.code.co_qualname) and is_installed:
            for each in (function, marks.get("__wrapped__")):
                if type(each) is types.FunctionType:
                    _break_if_counting(t, each.__code__)
            data_model.opaque(f"{function.__module__}.{function.__qualname__}")
        return super().call(t, args, kwargs)


class NewFunction(variables.Compound, Function):
    """Its parts are in the order of MAKE_FUNCTION's flags, and are None where it has none."""

    cls = types.FunctionType
    code: types.CodeType
    maker: Home  # see `home`
    defaults: Var
    keyword_defaults: Var  # as pairs
    annotations: Var
    closure: Var
    annotate: Var

    def construction(self) -> variables.Application:
        return variables.Application(rebuilding.function, (self.code, self.maker, *self.parts))

    def home(self) -> Home:
        return self.maker

    def cells(self, t: Trace) -> Vars:
        return variables.children(t.look(self.closure))

    def positional_defaults(self, t: Trace) -> Vars:
        return variables.children(t.look(self.defaults))

    def keyword_default(self, t: Trace, name: str) -> Var:
        return _keywords(t, self.keyword_defaults).get(name, EMPTY)


def _keywords(t: Trace, pairs: Var) -> Keywords:
    found = map(variables.children, variables.children(t.look(pairs)))
    return {t.constant(name, "a keyword"): value for name, value in found}


def is_polyfill(var: Var) -> bool:
    return type(var) is types.FunctionType and is_polyfill_file(var.__code__.co_filename)


def running_function(t: Trace, var: Var) -> Function:
    """A frame's function, which is running even if it is one of NumPy's that is never inlined."""
    if type(var) is Outside:
        return OutsideFunction.of(t.inputs, var)
    if type(var := t.look(var)) is types.FunctionType:
        return Polyfill(var)
    assert isinstance(var, Function)
    return var


def _is_library(t: Trace, code: types.CodeType) -> bool:
    """Whether it is installed code from another package than the compiled function's."""
    own = library_of(t.entry.code.co_filename)
    return library_of(code.co_filename) not in (None, "framejit", own)


def _break_if_counting(t: Trace, code: types.CodeType) -> None:
    if counts_references(code):
        break_for_counts(t, code.co_qualname)


def break_for_counts(t: Trace, name: str) -> NoReturn:
    """The frames inlined around code that counts references would not hold what real ones do."""
    real = next(frame for frame in reversed(t.state.frames) if not frame.call)
    detail = f"`{name}` counts the references to an object"
    raise Restart(real.site, Unsupported("reference-count", detail))


class BoundMethod(variables.Compound, Model):
    cls = types.MethodType
    is_boxable = True
    function: Var
    receiver: Var

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        return data_model.call(t, self.function, [self.receiver, *args], kwargs)


class Partial(variables.Compound, Model, made_by=rebuilding.partial):
    cls = functools.partial
    function: Var
    args: Var
    keywords: Var  # as pairs

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        leading = variables.children(t.look(self.args))
        keywords = _keywords(t, self.keywords) | kwargs
        return data_model.call(t, self.function, [*leading, *args], keywords)


@data_model.handles(callable)
def is_callable(t: Trace, var: Var, /) -> bool:
    return t.inputs.class_attribute(t.class_of(var), "__call__") is not EMPTY


@data_model.handles(functools.partial)
def _new_partial(t: Trace, function: Var, /, *args: Var, **kwargs: Var) -> Var:
    if not is_callable(t, function):
        will_raise("The first argument of `partial` is not callable")
    return Partial(function, args, tuple(kwargs.items()))


class Unstarted(variables.Contents, made_by=rebuilding.generator):
    function: Var
    arguments: Vars

    def construction(self) -> variables.Application:
        if stand_ins.stand_in_of(self.function) is None:
            return super().construction()
        return variables.Application(stand_ins.real_iterator, (self.function, self.arguments, ()))


class Finished(variables.Contents, made_by=rebuilding.finished_generator): ...


class Spent(variables.Contents, made_by=rebuilding.finished_generator):
    """Of a stand-in that has ended or raised. A real `map` or `zip` would try again when asked."""

    def keeps_class(self) -> bool:
        return False


class Generator(Object):
    """A new one, whose contents go from `Unstarted`, by `Busy` and `Suspended`, to `Finished`."""

    stand_in: stand_ins.StandIn | None = None

    def python_class(self) -> type | None:
        return self.stand_in.cls if self.stand_in else self.cls

    def finish(self, t: Trace) -> None:
        t.update(self, Spent() if self.stand_in else Finished())

    def needs_loop(self, t: Trace) -> bool:
        return True

    def loop_iterator(self, t: Trace) -> Result:
        return self

    def search(self, t: Trace, wanted: Var) -> Result:
        heap.leave_nan(t, wanted)
        return data_model.polyfill(t, polyfills.contains, self, wanted)

    def _refuse_recursion(self, t: Trace) -> None:
        """A generator is only ever inlined, so one whose depth the data decides would never end."""
        running = [x for x in t.state.frames if x.generator and x.generator.site == self.site]
        if running and self.site and not is_polyfill_file(self.site[0].code.co_filename):
            is_its_own = any(frame.program is self.site[0] for frame in running)
            if is_its_own and t.state.scope.is_conditional(running[0].entry_depth):
                first = next(x.generator for x in t.state.frames if x.program is self.site[0])
                refusal = Unsupported("generator", "A generator recurses as the data decides")
                raise Restart((first and first.site) or self.site, refusal)

    def resume(self, t: Trace) -> Result:
        """The frame that will yield the next item, or EMPTY if there is none."""
        self._refuse_recursion(t)
        match t.contents(self):
            case Finished():
                return EMPTY
            case Spent() if self.site:
                detail = "An iterator is asked for more after it has ended or raised"
                raise Restart(self.site, Unsupported("generator", detail))
            case Unstarted() as start:
                frame = running_function(t, start.function).new_frame(t, start.arguments)
            case Suspended() as saved:
                frame = running_function(t, saved.function).new_frame(t, saved.locals)
                frame.stack, frame.pc = [*saved.stack, None], saved.pc
            case _:
                will_raise("A generator is already running")
        frame.generator, frame.resumable = self, False
        t.update(self, variables.Busy())
        t.state.contexts = tuple(context for context in t.state.contexts if context is not self)
        return Inline(frame)


def suspend_generator(t: Trace, frame: Frame) -> None:
    assert frame.generator is not None
    t.update(frame.generator, frame.saved(frame.next_pc, has_yielded=True))
    if frame.step.handler is not None:
        # CPython would run that handler when the generator is dropped.
        t.state.contexts += (frame.generator,)
