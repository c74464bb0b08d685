"""The emitted code against the vendors' own compilers, and our declarations against their headers.

`.ci/install-gpu-toolchains` installs what these need.
"""

import functools
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

import framejit
from framejit import codegen_gpu
from framejit.codegen_gpu.devices import cuda, cufft, cusolver, hip
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.routines import expand_routines
from framejit.compiler.pipeline import lower
from tests.codegen_gpu import emulator
from tests.codegen_gpu.programs import EXACT, ROUNDED, normal
from tests.support import assert_matches_numpy

# Between them these have every kind of kernel and every intrinsic.
SAMPLES = ["selections", "softmax_and_layer_norm", "transposes", "library_functions", "routines"]
LAUNCHER = Path(__file__).parents[3] / "codegen_gpu" / "csrc" / "launch.h"


def routines(x, rng):
    return np.argsort(x), np.sort(x[:99]), np.fft.fft(x[:64]), rng.random(len(x), np.float32)


@functools.cache
def lowered(name):
    if name == "routines":
        device = mock.Mock(target=GpuTarget("metal"))
        expand = functools.partial(expand_routines, device=device, library="")
        captured = framejit.capture(routines, normal(1 << 20), np.random.default_rng(0))
        return lower(captured.graph, "gpu", expand_routines=expand)
    function, *args = (EXACT | ROUNDED)[name](1024)
    return framejit.capture(function, *args).lowered("gpu")


def tool(name):
    return shutil.which(name) or pytest.skip(f"needs {name}: see .ci/install-gpu-toolchains")


def succeeds(*command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]
    return done.stdout + done.stderr


def python_with_hiprtc(script, text=""):
    """In a child, because hiprtc brings an LLVM of its own, and may end the process."""
    start = "import sys\nfrom framejit.codegen_gpu.devices.hiprtc import *\n"
    start += "try:\n    compiler = Compiler()\n"
    start += "except DeviceError:\n    print('missing')\n    sys.exit()\n"
    output = succeeds(sys.executable, "-c", start + script, text=text)
    return output if "missing" not in output else pytest.skip("needs hiprtc")


@pytest.mark.parametrize("name", [*EXACT, *ROUNDED, "routines"])
def test_ptxas_accepts_the_ptx(name, tmp_path):
    (path := tmp_path / "kernels.ptx").write_text(codegen_gpu.source(lowered(name), "ptx"))
    report = succeeds(tool("ptxas"), "-v", "-O1", "-arch=sm_90", path, "-o", os.devnull)
    assert "Compiling entry function" in report


@pytest.mark.parametrize("architecture", os.environ.get("HIP_TEST_TARGETS", "gfx90a").split())
@pytest.mark.parametrize("name", SAMPLES)
def test_hiprtc_compiles_the_hip(name, architecture):
    text = codegen_gpu.source(lowered(name), "hip", 64 if architecture.startswith("gfx9") else 32)
    script = f"print(len(compiler.compile(sys.stdin.read(), {architecture!r})), 'bytes')"
    assert int(re.search(r"(\d+) bytes", python_with_hiprtc(script, text))[1]) > 1000


def test_hiprtc_compiles_a_table_with_inf_and_nan():
    def function(m):
        return np.minimum(m, np.array([*range(38), np.nan, np.inf], np.float32))

    text = framejit.capture(function, normal(1 << 16, 40)).source("hip")
    assert "u32 table_0[] =" in text
    script = "print(len(compiler.compile(sys.stdin.read(), 'gfx90a')), 'bytes')"
    assert "bytes" in python_with_hiprtc(script, text)
    with emulator.emulated("metal"):
        assert_matches_numpy(function, normal(600, 40), device="metal")


def test_hiprtc_is_not_called_on_an_architecture_that_it_does_not_know():
    script = (
        "try:\n    compiler.compile('', 'gfx9999')\nexcept DeviceError as error:\n    print(error)"
    )
    assert "does not know gfx9999" in python_with_hiprtc(script)


@pytest.mark.parametrize("name", [*SAMPLES, "products", "python_loops"])
def test_metals_address_spaces_are_right_and_it_has_no_double(name):
    text = codegen_gpu.source(lowered(name), "metal")
    assert "kernel void" in text and not re.search(r"\b(double|f64|goto)\b", text)
    options = "-x cl -cl-std=clc++2021 -target spir64 -cl-no-stdinc -fsyntax-only -w"
    options += " -Xclang -cl-ext=-cl_khr_fp64,-__opencl_c_fp64"
    succeeds(tool("clang-19"), *options.split(), f"-I{emulator.HERE}", "-", text=text)


def test_every_target_has_source_on_any_machine():
    captured = framejit.capture(lambda x, scale: x * scale + 1, normal(1 << 21), 2.5)
    ptx, hip_text, metal = (captured.source(target) for target in ("ptx", "hip", "metal"))
    assert re.search(r"ld\.global\.nc\.v4", ptx) and "st.global.v4" in ptx
    assert "mul.rn.f32" in ptx and "fma" not in ptx
    assert "__global__" in hip_text and "Pack<f32, 4>" in hip_text
    assert "constant f32& scalar_0 [[buffer(2)]]" in metal


def test_the_public_module_has_what_the_back_end_had():
    for name in framejit.cuda.__all__:
        assert getattr(framejit.cuda, name) is getattr(codegen_gpu, name)
    script = "import sys, framejit; framejit.compile; print('framejit.codegen_gpu' in sys.modules)"
    assert succeeds(sys.executable, "-c", script).strip() == "False"
    with pytest.raises(ValueError, match="target must be"):
        framejit.cuda.source(lowered("transposes"), "cuda")
    with pytest.raises(ValueError, match="wave must be"):
        framejit.cuda.source(lowered("transposes"), "ptx", 64)


def test_indices_are_32_bits_only_where_they_fit():
    def source(count):
        x = np.broadcast_to(np.uint8(0), (count,))
        return framejit.capture(lambda x: x + 1, x).source("hip").partition("__global__")[2]

    assert re.search(r"i64\(.*u64\(\d+u\) \* u64\(v", source(1 << 32))
    assert not re.search(r"u64\(\d+u\) \* u64\(v", source(1 << 24))


# Declarations. Each of ours must have the header's parameters, size for size.

_CHECKER = """
template <class R, class... A, class Q, class... B> constexpr bool same(R (*)(A...), Q (*)(B...)) {
    if constexpr (sizeof...(A) != sizeof...(B)) return false;
    else return sizeof(R) == sizeof(Q) && ((sizeof(A) == sizeof(B)) && ...);
}
#define SAME(name, ours) static_assert(same((decltype(&name))0, (ours)0), #name);
"""


def declarations_checked(module):
    table = re.search(
        r"(typedef struct \{\n    void \*function;.*?\} Driver;)", LAUNCHER.read_text(), re.S
    )
    lines = ["#include <stddef.h>", "#include <stdint.h>", _CHECKER, table[1]]
    lines += [f"SAME({f}, decltype(Driver::{field}))" for field, f in module.ENTRY_POINTS.items()]
    for name, ours in re.findall(
        r"^\s*(?:int|const char \*)\s*((?:cu[A-Z]|hip)\w+)(\(.*\));",
        Path(module.__file__).read_text(),
        re.M,
    ):
        lines.append(
            f"SAME({name}, {'const char *' if name == 'hipGetErrorString' else 'int'} (*){ours})"
        )
    return "\n".join(lines)


def test_our_declarations_match_nvidias_header():
    folders = [
        Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"),
        Path("/usr/local/include"),
    ]
    header = next((folder / "cuda.h" for folder in folders if (folder / "cuda.h").exists()), None)
    if header is None:
        pytest.skip("needs cuda.h: see .ci/install-gpu-toolchains")
    facts = {
        "CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT": cuda.MULTIPROCESSORS,
        "CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR": cuda.THREADS_PER_MULTIPROCESSOR,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR": cuda.MAJOR_VERSION,
        "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR": cuda.MINOR_VERSION,
        "CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH": cuda.COOPERATIVE_LAUNCH,
        "CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL": cuda.POINTER_DEVICE_ORDINAL,
        "CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": cuda.MOST_SHARED_BYTES,
        "CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES": cuda.DYNAMIC_SHARED_BYTES,
        "CUDA_ERROR_OUT_OF_MEMORY": 2,
        "CU_EVENT_DISABLE_TIMING": 2,
        "offsetof(CUDA_KERNEL_NODE_PARAMS, kernelParams)": "offsetof(NodeParameters, parameters)",
    }
    assert_compiles(f'#include "{header}"\n{declarations_checked(cuda)}', facts)


@pytest.mark.gpu
def test_our_declarations_match_those_of_nvidias_libraries():
    folders = [folder for path in sys.path for folder in Path(path).glob("nvidia/*/include")]
    folders.append(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "include"))
    for header in ("cusolverDn.h", "cufftXt.h", "cublas_v2.h", "crt/host_defines.h"):
        if not any((folder / header).exists() for folder in folders):
            pytest.skip(f"needs {header}, from the `cuda` extra or the CUDA toolkit")
    lines = [f"#include <{name}.h>" for name in ("stdint", "cufftXt", "cublas_v2", "cusolverDn")]
    declared = re.findall(
        r"int (\w+)(\(.*?\));", cufft.DECLARATIONS + cusolver.declarations(), re.S
    )
    lines += [
        _CHECKER,
        *(f"SAME({name}, int (*){' '.join(ours.split())})" for name, ours in declared),
    ]
    facts = {f"CUFFT_{name}": code for name, code in cufft.TYPES.items()} | {
        "CUFFT_FORWARD": cufft.FORWARD,
        "CUFFT_INVERSE": cufft.INVERSE,
        "CUFFT_ALLOC_FAILED": cufft.Cufft.out_of_memory,
        "CUSOLVER_STATUS_ALLOC_FAILED": cusolver.Cusolver.out_of_memory,
        "CUSOLVER_EIG_MODE_VECTOR": 1,
        "CUBLAS_FILL_MODE_LOWER": cusolver.LOWER,
        "CUBLAS_FILL_MODE_UPPER": cusolver.UPPER,
        "CUBLAS_OP_N": cusolver.NOT_TRANSPOSED,
        "CUBLAS_DIAG_NON_UNIT": cusolver.NOT_UNIT,
        "CUBLAS_DIAG_UNIT": cusolver.UNIT,
    }
    assert len(declared) > 80
    assert_compiles("\n".join(lines), facts, *(f"-I{folder}" for folder in folders))


def test_our_declarations_match_amds_header():
    if not Path("/usr/include/hip/hip_runtime_api.h").exists():
        pytest.skip("needs HIP's headers: see .ci/install-gpu-toolchains")
    facts = {
        "hipDeviceAttributeMultiprocessorCount": hip.MULTIPROCESSORS,
        "hipDeviceAttributeMaxThreadsPerMultiProcessor": hip.THREADS_PER_MULTIPROCESSOR,
        "hipDeviceAttributeWarpSize": hip.WAVE_SIZE,
        "hipErrorOutOfMemory": 2,
        "hipEventDisableTiming": 2,
    }
    start = "#define __HIP_PLATFORM_AMD__\n#define __HIP_DISABLE_CPP_FUNCTIONS__\n"
    start += "#include <hip/hip_runtime_api.h>\n"
    assert_compiles(start + declarations_checked(hip), facts)


def assert_compiles(text, facts, *options):
    text += "".join(f"\nstatic_assert({name} == {value});" for name, value in facts.items())
    succeeds(
        tool("g++"), "-std=c++17", "-fsyntax-only", "-w", *options, "-x", "c++", "-", text=text
    )
