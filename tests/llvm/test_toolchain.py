import re

import pytest

from framejit.llvm import library, toolchain
from framejit.llvm.targets import Target


def test_llvmlite_declares_its_functions_as_we_call_them(monkeypatch):
    from llvmlite.binding import ffi

    library.check_declarations()
    function = ffi.lib.LLVMPY_CreateTargetMachine
    monkeypatch.setattr(function, "argtypes", function.argtypes[:-1])
    with pytest.raises(ImportError, match="has changed `CreateTargetMachine`"):
        library.check_declarations()


def test_the_host_is_the_one_that_llvmlite_reports():
    from llvmlite import binding

    target = toolchain.host_target()
    assert (target.triple, target.cpu) == (
        binding.get_process_triple() + "-elf" * target.is_windows,
        binding.get_host_cpu_name(),
    )
    reported = Target(target.triple, target.cpu, binding.get_host_cpu_features().flatten())
    assert target == reported.tuned()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("define nonsense", "expected type"),
        ("define i64 @f() {\n  %a = add i64 %a, 1\n  ret i64 %a\n}", "may reference their own"),
    ],
)
def test_bad_text_raises_and_does_not_end_the_process(source, message):
    with pytest.raises(RuntimeError, match=re.escape(message)):
        toolchain.object_code(source, toolchain.host_target())
