"""Bytecode of any supported CPython as one small set of steps, with its loops and liveness."""

from framejit.frameeval.decoder.flow import Loop, Program
from framejit.frameeval.decoder.steps import Handler, Step

__all__ = ["Handler", "Loop", "Program", "Step"]
