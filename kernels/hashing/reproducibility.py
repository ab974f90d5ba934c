"""Decide from a module's source whether a global has the same value in every process and on every host.

A table of random numbers or of ``np.empty`` does not, and the last bit of ``np.exp`` depends on the CPU. Such a global
is said to *vary*. `fingerprint`, which hashes a benchmark's code, hashes it by the statements that make it, and not by
its value. A global's *home* is the module that makes it, as opposed to one that imports it.
"""

import ast
import functools
import importlib.util
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from types import CodeType, ModuleType
from typing import Any

from kernelfleet.kernels.hashing.syntax import Definition, definition_of, last_name, parse_file

#: A module's globals.
Namespace = dict[str, Any]

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
#: The sets from here to `_VARYING` hold the names of functions and modules whose results vary, grouped by the cause.
_UNSET = {"empty", "empty_like", "empty_aligned"}
_RANDOM = {"random", "default_rng", "RandomState", "rand", "randn", "randint", "urandom", "uuid4", "secrets"}
_OF_THE_PROCESS = {"time", "perf_counter", "monotonic", "now", "getpid", "mkdtemp", "gettempdir", "argv"}
_OF_THE_HOST = {"cpu_count", "sched_getaffinity", "gethostname", "uname"}
#: The module that describes the CPU that numba compiles for, such as its vector width.
_TARGET_MODULE = "kernelfleet.kernels.vector.target"
_ROUNDED_BY_THE_HOST = {"exp", "exp2", "log", "log2", "sin", "cos", "tan", "tanh", "power", "matmul", "linalg", "fft"}
_VARYING = _UNSET | _RANDOM | _OF_THE_PROCESS | _OF_THE_HOST | _ROUNDED_BY_THE_HOST


def _is_installed(file: str) -> bool:
    """Say whether a file is a library's. It may be outside this environment, as after ``pip install --user``."""
    return file.startswith(_INSTALLED) or "/site-packages/" in file or "/dist-packages/" in file


class OwnCode:
    """The code whose source counts in a hash: whatever is not installed, and the given top-level packages."""

    def __init__(self, packages: Iterable[str]) -> None:
        self._packages = set(packages)

    def includes(self, module_name: str | None, file: str | None) -> bool:
        if str(module_name).partition(".")[0] in self._packages:
            return True
        return file is not None and not _is_installed(file)

    def includes_module(self, value: Any) -> bool:
        return isinstance(value, ModuleType) and self.includes(value.__name__, vars(value).get("__file__"))

    def home_of(self, namespace: Namespace, name: str) -> tuple[Namespace, str] | None:
        """Follow ``from ... import`` to the module that makes a global. Return None if that is a library's."""
        visited = set()
        while (id(namespace), name) not in visited:
            visited.add((id(namespace), name))
            imported = _imported_from(namespace, name)
            if imported is None:
                break
            module, name = imported
            if not self.includes_module(module):
                return None
            namespace = vars(module)
        return namespace, name

    def varies(self, namespace: Namespace, name: str, visited: set[tuple[int, str]] | None = None) -> bool:
        """Say whether a global is made, directly or not, from something that differs between processes or hosts."""
        visited = set() if visited is None else visited
        home = self.home_of(namespace, name)
        if home is None or isinstance(namespace.get(name), ModuleType) or (id(home[0]), home[1]) in visited:
            return False
        if describes_target(home[0]):
            return True
        visited.add((id(home[0]), home[1]))
        return self._uses_varying(home[0], statements_of(*home), visited)

    def may_hold_varying_arrays(self, namespace: Namespace, code: CodeType) -> bool:
        """Say whether the arrays that a function holds with no global name, as in its closure, may vary.

        It looks at the module's code that runs on import, and at the function that encloses this one.
        """
        node = definition_of(code)
        suspects: list[ast.AST] = []
        for statement in _top_level(namespace):
            if not isinstance(statement, ast.FunctionDef):
                suspects.append(statement)
            elif statement is node:
                suspects += [statement.args]
            elif statement.lineno <= code.co_firstlineno <= (statement.end_lineno or 0):
                suspects.append(statement)
        return self._uses_varying(namespace, suspects, set())

    def _uses_varying(self, namespace: Namespace, code: Iterable[ast.AST], visited: set[tuple[int, str]]) -> bool:
        for root in code:
            names, attributes = _references(root)
            for name in names:
                if name in _VARYING and _imported_from(namespace, name):
                    return True
                if name in namespace and self.varies(namespace, name, visited):
                    return True
            for owner, attribute in attributes:
                if attribute in _VARYING or owner in _RANDOM:
                    return True
                module: Any = namespace.get(owner)
                if self.includes_module(module) and self.varies(vars(module), attribute, visited):
                    return True
        return False


@functools.cache
def _references(code: ast.AST) -> tuple[set[str], set[tuple[str, str]]]:
    """Return the names in some code, and each ``owner.attribute``."""
    nodes = list(ast.walk(code))
    names = {node.id for node in nodes if isinstance(node, ast.Name)}
    return names, {(last_name(node.value), node.attr) for node in nodes if isinstance(node, ast.Attribute)}


def describes_target(namespace: Namespace) -> bool:
    """Say whether a module's globals are facts of the CPU, such as its vector width, and so count by name alone."""
    return namespace.get("__name__") == _TARGET_MODULE


def is_assigned(namespace: Namespace, name: str) -> bool:
    """Say whether a global is made by top-level statements other than ``def`` and ``class``."""
    statements = statements_of(namespace, name)
    return bool(statements) and not any(isinstance(one, Definition | ast.ClassDef) for one in statements)


def statements_of(namespace: Namespace, name: str) -> list[ast.stmt]:
    """Return the top-level statements that assign to a global or may change it."""
    return _index(str(namespace.get("__file__"))).get(name, [])


def _top_level(namespace: Namespace) -> list[ast.stmt]:
    return _statements_in(str(namespace.get("__file__")))


def _statements_in(file: str) -> list[ast.stmt]:
    return parse_file(file).body if file.endswith(".py") else []


@functools.cache
def _index(file: str) -> dict[str, list[ast.stmt]]:
    """Index a file's top-level statements by the names of the globals that they may change."""
    found: dict[str, list[ast.stmt]] = {}
    for statement in _statements_in(file):
        for name in set(_changed_by(statement)):
            found.setdefault(name, []).append(statement)
    return found


def _changed_by(node: ast.AST) -> Iterator[str]:
    """Yield the name of each global that a statement assigns to or may change in place."""
    if isinstance(node, Definition | ast.ClassDef):
        yield getattr(node, "name", "")
    elif isinstance(node, ast.Name | ast.Subscript | ast.Attribute):
        if isinstance(node.ctx, ast.Store):
            yield _root(node)
    elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Call):
        # As in ``table.fill(1)``, ``shuffle(table)`` and ``rng.random(out=table)``.
        call = node.value
        if isinstance(call.func, ast.Call) or last_name(call.func) == "print":
            return  # As in ``op.variant("name")(function)``, which changes nothing that it is given.
        if isinstance(call.func, ast.Attribute):
            yield _root(call.func)
        yield from map(_root, [*call.args, *(keyword.value for keyword in call.keywords)])
    else:
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.comprehension):
                yield from _changed_by(child)


def _root(node: ast.AST) -> str:
    """Return ``a`` for ``a.b[0]``."""
    while isinstance(node, ast.Subscript | ast.Attribute):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def _imported_from(namespace: Namespace, name: str) -> tuple[ModuleType, str] | None:
    """Return the module that a global was imported from, and its name there."""
    imports = _imports(str(namespace.get("__file__")))
    for relative, imported in imports.get(name, []) + imports.get("*", []):
        original = name if imported == "*" else imported
        if relative.startswith(".") and not namespace.get("__package__"):
            continue
        module = sys.modules.get(importlib.util.resolve_name(relative, namespace.get("__package__")))
        if module and original in vars(module) and vars(module)[original] is namespace.get(name):
            return module, original
    return None


@functools.cache
def _imports(file: str) -> dict[str, list[tuple[str, str]]]:
    """Index a file's ``from MODULE import NAME`` statements by the name that they bind."""
    found: dict[str, list[tuple[str, str]]] = {}
    for statement in _statements_in(file):
        for node in () if isinstance(statement, Definition) else ast.walk(statement):
            if isinstance(node, ast.ImportFrom):
                module = "." * node.level + (node.module or "")
                for alias in node.names:
                    found.setdefault(alias.asname or alias.name, []).append((module, alias.name))
    return found
