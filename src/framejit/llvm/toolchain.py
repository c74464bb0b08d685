"""LLVM's own steps: optimising IR, emitting an object file or assembly, and linking.

The first two are a *job*, which runs on a thread of `csrc/workers.c` and never needs the GIL.
Python threads would wait for it after each of LLVM's many calls, for 5 ms if the program is busy.
"""

from __future__ import annotations

import _thread
import contextlib
import ctypes
import functools
import hashlib
import itertools
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import llvmlite

from framejit.errors import LibraryError
from framejit.llvm import library
from framejit.llvm._jobs import Job
from framejit.llvm.targets import Target
from framejit.llvm.writer import FEW_PASSES, UNROLLED
from framejit.locks import compile_lock
from framejit.signals import reraise_interrupt, tolerate

# For vector code, and for code that only launches kernels. InstCombine and its kin rearrange our
# shuffles and masks for the worse, and take half the time.
# NewGVN ends the process on some valid loops, and the writer has merged equal values anyway.
_FEW_PASSES = ("SROA", "SCCP", "SimplifyCFG", "ADCE")
_DEFINITION = re.compile(r"^define [^@]*@([\w.$]+)(.*)", re.MULTILINE)
_SIGNAL_SECONDS = 0.02  # the longest that a wait keeps a signal's handler from running
_library_numbers = itertools.count()


@functools.cache
def host_target() -> Target:
    listed = library.text_from("GetHostCPUFeatures").split(",")
    features = ",".join(sorted(listed, key=lambda feature: feature[1:]))
    triple, cpu = map(library.text_from, ("GetProcessTriple", "GetHostCPUName"))
    return Target(triple, cpu, features).tuned().for_loading()


@functools.cache
def _llvm_target(triple: str) -> int:
    parts = ["NativeTarget", "NativeAsmPrinter"]
    if triple != host_target().triple:
        parts = ["AllTargetInfos", "AllTargets", "AllTargetMCs", "AllAsmPrinters"]
    for part in parts:
        library.call(f"Initialize{part}")
    error = ctypes.c_char_p()
    arguments = triple.encode(), ctypes.byref(error)
    if not (found := library.call("GetTargetFromTriple", *arguments, result=ctypes.c_void_p)):
        raise RuntimeError((error.value or b"").decode())
    return int(found)


@functools.cache
def _adders(*passes: str) -> tuple[int, ...]:
    return tuple(library.address_of(f"function_Add{name}Pass") for name in passes)


def new_job(source: str, target: Target, is_object: bool = True) -> Job:
    few, unrolling = _adders(*_FEW_PASSES), _adders("LoopUnroll") * (UNROLLED in source)
    passes = [
        (name, False, few) if FEW_PASSES in rest else (name, True, unrolling)
        for name, rest in _DEFINITION.findall(source)
    ]
    machine = _llvm_target(target.triple), target.triple, target.cpu, target.features, 2
    return Job(source, machine, passes, is_object)


def finish(jobs: Sequence[Job], threads: int) -> None:
    """Put the jobs before all others, and wait. If a signal's handler raises, they go on."""
    for job in reversed(jobs):
        job.submit(threads, True)
    for job in jobs:
        while not job.wait(_SIGNAL_SECONDS):
            job.submit(threads, True)  # The handler may have forked, and a child's queue is empty.


def _output(job: Job) -> bytes:
    finish([job], 1)
    return job.output()


def object_code(source: str, target: Target) -> bytes:
    return _output(new_job(source, target))


@functools.cache
def warm_up() -> None:
    """Begin to load LLVM on another thread."""

    def load() -> None:
        with tolerate(Exception):  # The compile will meet it again, and report it.
            host_target()

    if library.is_known_release():  # Otherwise loading imports, which a fork must not cut short.
        with contextlib.suppress(RuntimeError):
            _thread.start_new_thread(load, ())


def assembly(source: str, target: Target) -> str:
    return _output(new_job(source, target, is_object=False)).decode()


@functools.cache
def version() -> str:
    """All but the IR and the target that decides the object code, our own passes included."""
    files = [Path(__file__), *sorted(Path(__file__).with_name("csrc").glob("*.c"))]
    own = hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return f"{llvmlite.__version__} {library.call('GetVersionInfo', result=ctypes.c_uint)} {own}"


@functools.cache
def _engine() -> Any:
    from llvmlite import binding

    try:
        binding.check_jit_execution()
    except OSError as error:  # as under SELinux
        reraise_interrupt(error)
        raise LibraryError(f"the system refuses executable memory: {error.strerror}") from None
    target = host_target()
    _llvm_target(target.triple)
    machine = binding.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.features, opt=2, reloc="pic", codemodel="small"
    )
    try:
        return binding.create_lljit_compiler(machine, use_jit_link=not target.is_windows)
    except RuntimeError as error:
        reraise_interrupt(error)
        raise LibraryError(f"LLVM's linker does not start: {error}") from None


def link(objects: Sequence[bytes], symbol: str, addresses: dict[str, int]) -> tuple[int, object]:
    """A function's address in this process, and an object that unloads the code when it goes."""
    with compile_lock:
        from llvmlite import binding

        builder = binding.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name, address in addresses.items():
            builder.import_symbol(name, address)
        linked = builder.export_symbol(symbol).link(_engine(), f"graph{next(_library_numbers)}")
    return linked[symbol], linked
