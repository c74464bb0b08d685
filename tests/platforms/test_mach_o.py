"""The code for macOS, as far as Linux can try it: LLVM links Mach-O objects on any system."""

import re
import struct
import sys
from unittest import mock

import numpy as np
import pytest

import framejit
from framejit import system
from framejit.codegen_cpp import assembly, compile_graph
from framejit.codegen_cpp.host.building import Build
from framejit.llvm import toolchain
from framejit.llvm.targets import Target
from tests.support import assert_matches_numpy

APPLE_SILICON = "arm64-apple-macosx11.0.0"
C_FUNCTIONS = "memcpy", "memset", "bzero", "fma"


def smooth(x, steps):
    for _ in range(steps):
        x = np.exp(-x) + np.where(x > 0.5, x, 0).sum(axis=0) / len(x)
    return x, x @ x.T


@pytest.mark.skipif(sys.platform == "win32", reason="its calling convention is another")
def test_mach_o_objects_link_and_run(monkeypatch):
    triple = APPLE_SILICON if toolchain.host_target().is_arm else "x86_64-apple-macosx11.0.0"
    objects, link = [], toolchain.link
    toolchain._engine(), toolchain._llvm_target(triple)  # while the host is still itself

    def link_with_underscores(pieces, symbol, addresses):
        """Which LLVM adds by itself on macOS."""
        objects.extend(pieces)
        addresses |= {name: system.runtime_address(name) for name in C_FUNCTIONS}
        return link(pieces, f"_{symbol}", {f"_{name}": at for name, at in addresses.items()})

    monkeypatch.setattr(toolchain, "host_target", lambda: Target(triple))
    monkeypatch.setattr(toolchain, "link", link_with_underscores)
    with framejit.config.patch(cache=False, num_threads=3):
        assert_matches_numpy(smooth, np.random.default_rng(0).random((60, 500)), 9, rtol=1e-12)
    assert {struct.unpack_from("<I", code) for code in objects} == {(0xFEEDFACF,)}


def test_a_piece_does_not_take_another_to_be_near():
    graph, pieces = framejit.capture(smooth, np.ones((60, 500)), 9).lowered(), []
    with (
        mock.patch.object(toolchain, "host_target", lambda: Target(APPLE_SILICON)),
        mock.patch.object(Build, "add", lambda _, piece: pieces.append(piece)),
        framejit.config.patch(cache=False),
    ):
        compile_graph(graph, in_background=True)
    declared = re.findall(r"^declare .*@kernel", "".join(pieces), re.MULTILINE)
    assert declared and not any("hidden" in each for each in declared)


def test_the_code_keeps_apples_rules_for_registers():
    text = assembly(framejit.capture(smooth, np.ones((60, 500)), 9).lowered(), APPLE_SILICON)
    assert "_framejit_graph:" in text and re.search(r"fmla\.2d", text)
    assert not re.search(r"\b[xw]18\b", text)  # which the system keeps for itself
    functions = re.findall(r"^_\w+:.*?(?=^_\w+:|\Z)", text, re.MULTILINE | re.DOTALL)
    callers = [each for each in functions if re.search(r"\bbl\s", each)]
    assert callers and all(re.search(r"(add|mov)\s+x29, sp", each) for each in callers)
