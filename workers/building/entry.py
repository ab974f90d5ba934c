"""Generate the wrapper that includes a variant's source, checks its declaration and exports the function's address.

Because the wrapper includes the source, the function may be static, in a namespace, overloaded or an instance of a
template.
"""

import re
from contextlib import suppress
from pathlib import Path

from kernelfleet.kernels.api.compiled_declaration import CType, Declaration, parse_declaration
from kernelfleet.kernels.api.compiled_variant import Compiled, language_of
from kernelfleet.kernels.errors import InputError
from kernelfleet.workers.building.toolchain import CompileError

#: The variable that holds the function's address.
ENTRY = "kernelfleet_entry"
#: A made-up file name, set with ``#line``, by which errors in the user's declaration are recognised.
_DECLARATION_FILE = "<declaration>"
_HEADERS = {"stddef.h": r"size_t|ptrdiff_t", "stdint.h": r"u?int(\d+|ptr)_t", "sys/types.h": "ssize_t"}
_QUOTED_FUNCTION_TYPE = re.compile(r"""['"]([\w :*]+?) ?(?:\(\*(?: ?const)?\))?(\([^'"]*\))(?: noexcept)?['"]""")


def defining_source(code: Compiled) -> Path | None:
    """Return the source to check the declaration against, or None if only assembly or a library has the function."""
    name = re.escape(code.declaration.plain_name.encode())
    readable = [path for path in code.sources if language_of(path) in ("c", "c++", "gpu")]
    others = [path for path in code.sources if path not in readable]
    texts = {path: re.sub(rb"/\*.*?\*/|//[^\n]*", b" ", code.files[path], flags=re.DOTALL) for path in readable}
    definition, mention = rb"\b%b\s*\([^;{}]*\)[\w\s]*\{" % name, rb"\b%b\b" % name
    for pattern in (definition, mention):
        for path in readable:
            if re.search(pattern, texts[path]):
                return path
    if any(code.declaration.plain_name.encode() in code.files[path] for path in others):
        return None
    return readable[0] if readable else None  # The function may be defined in a header or by a macro.


def entry_source(declaration: Declaration, source: Path, is_cxx: bool) -> str:
    """Return the wrapper's source code."""
    name, text = declaration.name, str(declaration)
    headers = [header for header, types in _HEADERS.items() if re.search(rf"\b({types})\b", text)]
    if not is_cxx and re.search(r"\bbool\b", text):
        headers.append("stdbool.h")
    lines = [f'#include "{source}"', *(f"#include <{header}>" for header in headers), f'#line 1 "{_DECLARATION_FILE}"']
    lines.append(f"typedef {declaration.returns_text} kernelfleet_type({declaration.parameters_text});")
    exported = f'__attribute__((visibility("default"))) kernelfleet_type *{ENTRY}'
    if is_cxx:
        lines += [f'extern "C" {exported};', f"kernelfleet_type *{ENTRY} = {name};"]
    else:
        # The pointer warning prints the function's real type, for `explain`. Flags can silence a warning, so the
        # typedef checks again: its array has a negative size if the types differ.
        lines += [
            '#pragma GCC diagnostic error "-Wincompatible-pointer-types"',
            '#pragma GCC diagnostic ignored "-Wredundant-decls"',
            f"extern {exported};",
            f"kernelfleet_type *{ENTRY} = {name};",
            f"typedef char types_differ[__builtin_types_compatible_p(__typeof__({name}), kernelfleet_type) ? 1 : -1];",
            f"extern __typeof__({name}) {name};",  # An inline function has no address without this.
        ]
    return "\n".join(lines) + "\n"


def explain(error: CompileError, declaration: Declaration, source: Path) -> str:
    """Return the reason for a failed build: the compiler's first error, or how the declaration must change."""
    if not error.reason.startswith(_DECLARATION_FILE):
        return error.reason
    start = f"the declaration does not match {source.name}"
    line = next(line for line in error.output.splitlines() if line.strip().startswith(error.reason))
    for returns, parameters in _QUOTED_FUNCTION_TYPE.findall(line):
        with suppress(InputError):
            if difference := _difference(declaration, parse_declaration(f"{returns} f{parameters}")):
                return f"{start}: {difference}; copy the declaration from the source"
    return f"{start}: {error.reason.partition('error: ')[2]}; copy the declaration from the source"


def _difference(declared: Declaration, actual: Declaration) -> str | None:
    if len(declared.parameters) != len(actual.parameters):
        return f"it has {len(declared.parameters)} arguments, and the source has {len(actual.parameters)}"
    pairs = [
        (declared_part.title, declared_part.type, actual_part.type)
        for declared_part, actual_part in zip(declared.parameters, actual.parameters, strict=True)
    ]
    for title, declared_part, actual_part in [*pairs, ("the result", declared.returns, actual.returns)]:
        if _differ(declared_part, actual_part):
            return f"{title} is declared as {declared_part}, and is {actual_part} in the source"
    return None


def _differ(one: CType, other: CType) -> bool:
    """Say whether two types certainly differ.

    Comparing their names is not enough, because a compiler may print ``size_t`` as ``long unsigned int``.
    """
    import numpy as np

    if (one.is_pointer, one.is_const) != (other.is_pointer, other.is_const):
        return True
    if one.dtype and other.dtype and "bfloat16" not in (one.dtype, other.dtype):
        return np.dtype(one.dtype) != np.dtype(other.dtype)
    return (one.base == "void") != (other.base == "void")
