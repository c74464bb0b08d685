"""What a library's folder tells the tracer."""

from __future__ import annotations

from collections.abc import Callable
from types import FunctionType

from framejit.frameeval.tracer.data_model import Handler
from framejit.frameeval.tracer.outside_values import Inputs
from framejit.frameeval.tracer.variables import Outside, Var
from framejit.structs import Struct


class Support(Struct):
    """`realise` gives the variable for an instance, and `recognise` the handler of a function."""

    realise: Callable[[Inputs, Outside], Var | None] = lambda inputs, outside: None
    recognise: Callable[[FunctionType], Handler | None] = lambda function: None
    # Whether a function is traced as any other Python code is, and is not a constant with a row.
    inlines: Callable[[FunctionType], bool] = lambda function: False
