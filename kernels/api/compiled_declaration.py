"""Parse the declaration of a C or C++ function, which a user gives to `compiled` as text.

The result says what each parameter's type is, so that the arguments can be checked before the function is called.
"""

import re
from dataclasses import dataclass
from typing import Any

from kernelfleet.kernels.api.compiled_macros import without_macros
from kernelfleet.kernels.errors import InputError

#: The numpy type of each C type. A key is the type's words in alphabetical order, with ``int`` and ``signed`` left out
#: unless they stand alone: ``unsigned long int`` is ``long unsigned``.
_BASIC_TYPES = {
    "char": "byte",
    "char unsigned": "ubyte",
    "short": "short",
    "short unsigned": "ushort",
    "int": "intc",
    "signed": "intc",
    "unsigned": "uintc",
    "long": "long",
    "long unsigned": "ulong",
    "long long": "longlong",
    "long long unsigned": "ulonglong",
    "float": "float32",
    "double": "float64",
    "_Bool": "bool",
    "_Complex float": "complex64",
    "_Complex double": "complex128",
}
_NAMED_TYPES = {
    "bool": "bool",
    "size_t": "uintp",
    "uintptr_t": "uintp",
    **dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t"), "intp"),
    **{f"{sign}int{bits}_t": f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)},
    **dict.fromkeys(("_Float16", "__fp16", "float16_t", "__half", "half"), "float16"),
    **dict.fromkeys(("__bf16", "bfloat16_t", "__nv_bfloat16"), "bfloat16"),
}
_KEYWORDS = {"void", "signed", "struct", "union", "enum", *" ".join(_BASIC_TYPES).split()}
_QUALIFIERS = {"const", "volatile", "register"}
_COMMENT = re.compile(r"/\*.*?\*/|//[^\n]*", re.DOTALL)
#: Words that say nothing about how the function is called.
_DECORATION = re.compile(
    r'\bextern\s*"C"|\b__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|\[\[.*?\]\]'
    r"|\b(?:extern|static|inline|noexcept|__host__|restrict|__restrict|__restrict__)\b"
)
#: Splits a declaration into its return type, its name and its parameters.
_PARTS = re.compile(
    r"(?P<returns>[^()]+?[\s*])(?P<name>(?:::)?\w+(?:\s*<.*?>)?(?:::\w+(?:\s*<.*?>)?)*)\s*\((?P<parameters>.*)\)"
)
#: A type with template arguments or a namespace, which a C parser cannot read.
_CXX_TYPE = re.compile(r"\w+(?:::\w+)*\s*<[^()]*?>+|\w+(?:::\w+)+")
_EXAMPLE = "'void scale(float *out, const float *x, int n)'"


@dataclass(frozen=True)
class CType:
    """The type of a parameter, or of what a function returns."""

    #: The type of the value, or of what it points at, as it was written: ``unsigned int``.
    base: str
    #: numpy's name for ``base``. None for ``void``, and for a type that only the source defines.
    dtype: str | None
    is_pointer: bool = False
    #: Whether what it points at is const.
    is_const: bool = False

    def __str__(self) -> str:
        return f"{'const ' if self.is_const else ''}{self.base}{' *' if self.is_pointer else ''}"


@dataclass(frozen=True)
class Parameter:
    #: How messages name it: ``argument 2 (x)``.
    title: str
    type: CType


@dataclass(frozen=True)
class Declaration:
    """A parsed function declaration."""

    #: The function's name, with its namespace and template arguments if it has any.
    name: str
    returns: CType
    parameters: tuple[Parameter, ...]
    #: The text before the name, and between the parentheses, for a compiler to check.
    returns_text: str
    parameters_text: str

    @property
    def is_cxx(self) -> bool:
        return not self.name.isidentifier()

    @property
    def plain_name(self) -> str:
        """The name without its namespace and template arguments."""
        return re.sub(r"<.*>", "", self.name).rpartition("::")[2].strip()

    def __str__(self) -> str:
        return f"{self.returns_text} {self.name}({self.parameters_text})"


def parse_declaration(text: str) -> Declaration:
    """Read one function's declaration, or raise InputError."""
    if not isinstance(text, str):
        raise InputError(f"a declaration must be text, such as {_EXAMPLE}, not {text!r}")
    plain = " ".join(_DECORATION.sub(" ", _COMMENT.sub(" ", text)).split()).rstrip("; ")
    if "__global__" in plain:
        raise InputError("a __global__ kernel has no launch size; declare a host function that launches it")
    if re.match(r"template\b", plain):
        raise InputError("declare one instance of the template, such as 'void gemm<float, TILE>(float *c, int n)'")
    declaration = _parsed(plain) or _parsed(without_macros(plain, _KEYWORDS | _NAMED_TYPES.keys(), _QUALIFIERS))
    if declaration is None:
        raise InputError(f"cannot read the declaration {text!r}; write one such as {_EXAMPLE}")
    return declaration


def _parsed(plain: str) -> Declaration | None:
    from pycparser import c_parser

    parts = _PARTS.fullmatch(plain)
    if not parts or ";" in plain:
        return None
    returns, parameters = parts["returns"].strip(), parts["parameters"].strip() or "void"
    if "&" in returns + parameters:
        raise InputError(f"{parts['name']} has a reference, which cannot be passed; wrap it in a function of pointers")
    try:
        function = c_parser.CParser().parse(_as_c(returns, parameters)).ext[-1].type
        nodes = function.args.params
    except (c_parser.ParseError, AttributeError):
        return None
    listed = () if parameters == "void" else tuple(_parameter(node, place) for place, node in enumerate(nodes, 1))
    return Declaration(parts["name"], _type_of(function.type), listed, returns, parameters)


def check_callable(declaration: Declaration) -> None:
    """Raise InputError if a function takes or returns by value anything but a number."""
    by_value = [(parameter.title, parameter.type) for parameter in declaration.parameters]
    if declaration.returns.base != "void":
        by_value.append(("the result", declaration.returns))
    for title, kind in by_value:
        if not kind.is_pointer and kind.dtype in (None, "bfloat16", "complex64", "complex128"):
            raise InputError(
                f"{title} of {declaration.name} has the type {kind}, which cannot be passed by value; "
                "write the integer or floating type that it stands for, or use a pointer"
            )


def _as_c(returns: str, parameters: str) -> str:
    """Return a declaration as plain C, after a typedef for each type name that C itself lacks."""

    def without_cxx(text: str) -> str:
        text = re.sub(r"\bstd::(?=\w+_t\b)", "", text)
        return _CXX_TYPE.sub(lambda found: re.sub(r"\W+", "_", found[0]), text)

    returns, parameters = without_cxx(returns), without_cxx(parameters)
    names = set()
    for piece in (returns, *parameters.split(",")):
        words = [word for word in re.findall(r"[A-Za-z_]\w*", piece) if word not in _QUALIFIERS]
        if words and words[0] not in _KEYWORDS:
            names.add(words[0])
    return "".join(f"typedef int {name};" for name in sorted(names)) + f"{returns} kernelfleet_function({parameters});"


def _parameter(node: Any, place: int) -> Parameter:
    from pycparser import c_ast

    if not isinstance(node, c_ast.Decl | c_ast.Typename):
        raise InputError("a function with a variable number of arguments cannot be measured; wrap it in another")
    return Parameter(f"argument {place} ({node.name})" if node.name else f"argument {place}", _type_of(node.type))


def _type_of(node: Any) -> CType:
    from pycparser import c_ast

    is_pointer = isinstance(node, c_ast.PtrDecl | c_ast.ArrayDecl)
    if is_pointer:
        node = node.type
    while isinstance(node, c_ast.ArrayDecl):  # The rows of a matrix follow each other.
        node = node.type
    if not isinstance(node, c_ast.TypeDecl):  # It points at addresses, or at a function.
        return CType("void *", "uintp", is_pointer)
    is_const = is_pointer and "const" in node.quals
    if isinstance(node.type, c_ast.Enum):
        return CType(f"enum {node.type.name}", "intc", is_pointer, is_const)
    if not isinstance(node.type, c_ast.IdentifierType):
        return CType(f"struct {node.type.name}", None, is_pointer, is_const)
    words = node.type.names
    key = " ".join(sorted(word for word in words if word not in ("int", "signed"))) or "int"
    return CType(" ".join(words), _BASIC_TYPES.get(key) or _NAMED_TYPES.get(key), is_pointer, is_const)
