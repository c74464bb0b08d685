"""Turns the inline PTX in LLVM IR into calls of `emulated_instruction`, of tensor_cores.h."""

import re

_CALL = re.compile(r'call (.+?) asm (?:sideeffect )?"(.*?)", "(.*?)"\((.*?)\) .*')
_TYPES = {"h": "i16", "r": "i32", "l": "i64", "f": "float"}
_DECLARATIONS = """
declare void @emulated_instruction(ptr, ptr, ptr, i32)
declare ptr @emulated_arena()
declare i32 @emulated_arena_address()
"""


def without_inline_ptx(source):
    if "@arena" not in source:
        return source
    names = {}

    def replaced(call):
        name = names.setdefault(call.groups()[:3], f"@ptx_{len(names)}")
        return f"call {call[1]} {name}({call[4]})"

    source = re.sub(r"@arena = .*", "", _CALL.sub(replaced, source))
    for use, call in (
        ("addrspacecast ptr addrspace(3) @arena to ptr", "call ptr @emulated_arena()"),
        ("ptrtoint ptr addrspace(3) @arena to i32", "call i32 @emulated_arena_address()"),
    ):
        source = source.replace(use, call)
    return source + _DECLARATIONS + "".join(_function(name, *key) for key, name in names.items())


def _function(name, returned, text, constraints):
    """It passes the operands in an array of words, where a tied one takes its result's place."""
    listed = [each for each in constraints.split(",") if each and each[0] != "~"]
    results = [_TYPES[each[1]] for each in listed if each[0] == "="]
    operands = [
        (int(each), results[int(each)]) if each.isdigit() else (place, _TYPES[each])
        for place, each in enumerate(listed)
        if each[0] != "="
    ]
    lines = [
        f'{name}_text = private constant [{len(text) + 1} x i8] c"{text}\\00"',
        f"{name}_parsed = private global ptr null",
        f"define private {returned} {name}({', '.join(f'{t} %x{k}' for k, t in operands)})"
        " noinline optnone {",
        f"%words = alloca [{len(listed)} x i64]",
        f"store [{len(listed)} x i64] zeroinitializer, ptr %words",
        *(f"%at{k} = getelementptr i64, ptr %words, i64 {k}" for k in range(len(listed))),
        *(f"store {type_} %x{k}, ptr %at{k}" for k, type_ in operands),
        f"call void @emulated_instruction(ptr {name}_text, ptr {name}_parsed, ptr %words,"
        f" i32 {len(results)})",
        *(f"%y{k} = load {type_}, ptr %at{k}" for k, type_ in enumerate(results)),
    ]
    whole = "%y0" if len(results) == 1 else "poison" if results else ""
    for k, type_ in enumerate(results if len(results) > 1 else ()):
        lines.append(f"%z{k} = insertvalue {returned} {whole}, {type_} %y{k}, {k}")
        whole = f"%z{k}"
    return "\n".join([*lines, f"ret {returned} {whole}", "}", ""])
