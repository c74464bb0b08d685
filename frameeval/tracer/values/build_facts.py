"""`sys.version_info` and `sys.float_info`, which libraries consult in their hot code.

Each is the only instance of its class, so a guard on the class makes all its fields constants.
"""

from __future__ import annotations

import operator
import sys
import types

from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.containers.sequences import AnySequence
from framejit.frameeval.tracer.variables import Application, Compound, Outside, Vars


class BuildFacts(Compound, AnySequence):
    cls: type
    original: Outside

    @staticmethod
    def is_one(value: object) -> bool:
        return value is sys.version_info or value is sys.float_info

    def construction(self) -> Application:
        return Application(operator.getitem, ((self.original,), 0))

    def items(self, t: Trace) -> Vars:
        return tuple(self.original.example)

    def attribute(self, t: Trace, name: str) -> Result:
        if type(class_entry(self.cls, name)) is types.MemberDescriptorType:
            return getattr(self.original.example, name)
        return super().attribute(t, name)
