"""As much of Triton as framejit touches. A kernel's body is C++, for the fake driver."""

import inspect
from types import SimpleNamespace

from tests.codegen_gpu.emulator import compile_text

_C_TYPES = {"*fp32": "float *", "*fp64": "double *", "i32": "int", "fp32": "float"}
_PLAIN = dict.fromkeys(
    (
        "annotation_type",
        "is_const",
        "do_not_specialize",
        "do_not_specialize_on_alignment",
        "has_default",
    )
)
_OPTIONS = SimpleNamespace(debug=False, num_warps=1, num_stages=1)
compiled = []  # the constants, options and target of each version


class Drivers:
    _active = None

    def set_active(self, driver):
        self._active = driver


drivers = Drivers()


class JITFunction:
    """The function gives the text. Its parameters in capitals are constexpr."""

    __module__ = "triton.runtime.jit"
    debug = None

    def __init__(self, function):
        self.function, self.__name__ = function, function.__name__
        self.signature, self.used_global_vals = inspect.signature(function), {}
        self.arg_names = list(self.signature.parameters)
        self.params = [
            SimpleNamespace(name=name, is_constexpr=name.isupper(), **_PLAIN)
            for name in self.arg_names
        ]


class Config(SimpleNamespace):
    pre_hook = None

    def all_kwargs(self):
        return vars(self)


class Autotuner:
    __module__ = "triton.runtime.autotuner"
    perf_model = None

    def __init__(self, fn, configs, early_config_prune=None):
        self.fn, self.configs, self.early_config_prune = fn, configs, early_config_prune

    def prune_configs(self, keywords):
        return self.early_config_prune(self.configs, self.nargs, **keywords)


class Heuristics:
    __module__ = "triton.runtime.autotuner"

    def __init__(self, fn, values):
        self.fn, self.values = fn, values


def _compile(source, target, options):
    function, signature, by_path, _ = source
    constants = {function.arg_names[k]: value for (k,), value in by_path.items()}
    assert drivers._active.get_current_target() == target
    compiled.append((constants, options, target))
    parameters = [
        f"{_C_TYPES[kind]} {name}" for name, kind in signature.items() if name not in constants
    ]
    parameters += "long *scratch", "void *profile"
    name, body = function.__name__, function.function(*signature)
    text = '#include "hip_shim.h"\n'
    text += "".join(f"constexpr auto {key} = {value};\n" for key, value in constants.items())
    text += f"void {name}({', '.join(parameters)}) {{ {body} }}\n"
    metadata = SimpleNamespace(
        name=name,
        num_warps=options.get("num_warps", 1),
        num_ctas=1,
        shared=(options.get("num_stages", 1) - 1) << 15,
        global_scratch_size=128 * ("scratch" in body),
        global_scratch_align=1024,
        profile_scratch_size=0,
        launch_cooperative_grid=False,
    )
    path = compile_text(text, {name: len(parameters)})
    return SimpleNamespace(metadata=metadata, asm={"cubin": path.encode()})


MODULES = {
    "triton.backends.compiler": SimpleNamespace(GPUTarget=lambda *target: target),
    "triton.compiler": SimpleNamespace(
        ASTSource=lambda *source: source,
        compile=_compile,
        make_backend=lambda target: SimpleNamespace(parse_options=lambda given: _OPTIONS),
    ),
    "triton.runtime": SimpleNamespace(driver=drivers),
}
