"""Turn a function's source into canonical text, for `fingerprint` to hash.

The text does not depend on comments, layout, the names of local variables or the Python version.
"""

import ast
import functools
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import CodeType
from typing import Any

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp
_IGNORED_FIELDS = {"ctx", "kind", "type_comment", "annotation", "returns", "type_params"}
#: The fields of syntax nodes that hold the name of a variable.
_VARIABLE_FIELDS = {
    ast.Name: "id",
    ast.arg: "arg",
    ast.FunctionDef: "name",
    ast.AsyncFunctionDef: "name",
    ast.ClassDef: "name",
    ast.ExceptHandler: "name",
    ast.alias: "asname",
    ast.Nonlocal: "names",
    ast.MatchAs: "name",
    ast.MatchStar: "name",
    ast.MatchMapping: "rest",
}


@dataclass(frozen=True)
class CanonicalCode:
    """A piece of code, with its local variables numbered in order of appearance."""

    text: str
    #: The names that it takes from outside, in order of appearance: globals, and the variables of its closure.
    outside_names: tuple[str, ...]
    #: The attributes that it reads from any object.
    attributes: tuple[str, ...]
    #: Each function that it calls with a keyword argument, with that keyword.
    keywords: frozenset[tuple[str, str]]


@functools.cache
def parse_file(file: str) -> ast.Module:
    """Parse a source file. One that cannot be read is empty."""
    return ast.parse("".join(linecache.getlines(file)))


@functools.cache
def function_source(file: str, code: CodeType) -> CanonicalCode:
    """Return a function's parameters and body. ``file`` is in the cache's key, since code objects ignore theirs."""
    node = definition_of(code)
    if node is None:  # Made by exec, with no file behind it.
        return _from_bytecode(code)
    writer = _Writer(closure=code.co_freevars)
    writer.function(node)
    return writer.source()


def statements_source(statements: Iterable[ast.stmt]) -> CanonicalCode:
    """Return the source of some top-level statements."""
    writer = _Writer(closure=())
    writer.write(list(statements))
    return writer.source()


def definition_of(code: CodeType) -> Definition | None:
    """Find the ``def`` or ``lambda`` that a code object was compiled from."""
    candidates = _definitions(code.co_filename).get(code.co_firstlineno, [])
    positions = [(line, column) for line, _, column, end in code.co_positions() if line and column is not None and end]
    # Several lambdas can start on one line. Outer ones come first in the list.
    for node in reversed(candidates):
        start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
        if all(start <= position <= end for position in positions):
            return node
    return candidates[0] if candidates else None


@functools.cache
def _definitions(file: str) -> dict[int, list[Definition]]:
    """Index a file's functions by their first line, which is that of the first decorator."""
    found: dict[int, list[Definition]] = {}
    for node in ast.walk(parse_file(file)):
        if isinstance(node, Definition):
            first = [*getattr(node, "decorator_list", []), node][0]
            found.setdefault(first.lineno, []).append(node)
    return found


def _from_bytecode(code: CodeType) -> CanonicalCode:
    inner = [_from_bytecode(value) for value in code.co_consts if isinstance(value, CodeType)]
    constants = [
        sorted(map(repr, value)) if isinstance(value, frozenset) else value
        for value in code.co_consts
        if not isinstance(value, CodeType)
    ]
    names = (*code.co_names, *(name for source in inner for name in source.attributes))
    text = repr([code.co_code.hex(), constants, code.co_names, [source.text for source in inner]])
    return CanonicalCode(text, (*code.co_freevars, *names), names, frozenset())


def last_name(node: ast.AST) -> str:
    """Return ``f`` for the expressions ``f`` and ``module.f``, and an empty string for any other."""
    if isinstance(node, ast.Name):
        return node.id
    return node.attr if isinstance(node, ast.Attribute) else ""


def _bound_names(nodes: Iterable[ast.AST]) -> Iterator[str]:
    """Yield the names that some code binds in its own scope."""
    for node in nodes:
        if isinstance(node, _Comprehension):
            yield from (inner.target.id for inner in ast.walk(node) if isinstance(inner, ast.NamedExpr))
            continue
        is_read = isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
        name = getattr(node, _VARIABLE_FIELDS.get(type(node), ""), None)
        if isinstance(name, str) and not is_read:
            yield name
        if not isinstance(node, Definition | ast.ClassDef):
            yield from _bound_names(ast.iter_child_nodes(node))


def _declared_outside(nodes: Iterable[ast.AST]) -> Iterator[str]:
    for node in nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            yield from node.names
        elif not isinstance(node, Definition):
            yield from _declared_outside(ast.iter_child_nodes(node))


class _Writer:
    """Turns syntax into text. `ast.dump` and `ast.unparse` would do so differently in each version of Python."""

    def __init__(self, closure: Iterable[str]) -> None:
        self._words: list[str] = []
        #: For each enclosing scope, its variables and the numbers that they have been given so far.
        self._scopes: list[dict[str, int | None]] = [dict.fromkeys(closure)]
        self._numbered = 0
        self._outside: list[str] = []
        self._attributes: list[str] = []
        self._keywords: set[tuple[str, str]] = set()

    def source(self) -> CanonicalCode:
        outside, attributes = tuple(dict.fromkeys(self._outside)), tuple(dict.fromkeys(self._attributes))
        return CanonicalCode(" ".join(self._words), outside, attributes, frozenset(self._keywords))

    def function(self, node: Definition) -> None:
        """Write a function's parameters and body, in a new scope."""
        body: list[Any] = [node.body] if isinstance(node, ast.Lambda) else node.body
        if not isinstance(node, ast.Lambda) and ast.get_docstring(node) is not None:
            body = body[1:]
        given = node.args
        parameters = [*given.posonlyargs, *given.args, *given.kwonlyargs, given.vararg, given.kwarg]
        local = {one.arg for one in parameters if one} | set(_bound_names(body))
        self._scopes.append(dict.fromkeys(local - set(_declared_outside(body))))
        self._words += [one.arg for one in given.kwonlyargs]  # Callers must use these names.
        self.write([parameters, body])
        self._scopes.pop()

    def write(self, node: Any) -> None:
        if not isinstance(node, ast.AST | list):
            self._words.append(ascii(node))
            return
        self._words.append(f"{type(node).__name__}(")
        if isinstance(node, list):
            for item in node:
                self.write(item)
        elif isinstance(node, Definition):
            self._variable(getattr(node, "name", "lambda"))
            self.write([getattr(node, "decorator_list", []), node.args.defaults, node.args.kw_defaults])
            self.function(node)
        elif isinstance(node, _Comprehension):
            self._comprehension(node)
        else:
            self._fields(node)
        self._words.append(")")

    def _comprehension(self, node: _Comprehension) -> None:
        first, *others = node.generators
        self.write(first.iter)  # This alone is evaluated in the enclosing scope.
        self._scopes.append(dict.fromkeys(_bound_names(loop.target for loop in node.generators)))
        element = [node.key, node.value] if isinstance(node, ast.DictComp) else node.elt
        self.write([first.target, first.ifs, others, element])
        self._scopes.pop()

    def _fields(self, node: ast.AST) -> None:
        if isinstance(node, ast.Attribute):
            self._attributes.append(node.attr)
        elif isinstance(node, ast.Call):
            self._keywords |= {(last_name(node.func), one.arg) for one in node.keywords if one.arg}
        for field, value in ast.iter_fields(node):
            if field in _IGNORED_FIELDS or value is None or value == []:
                continue
            self._words.append(field)
            if field == _VARIABLE_FIELDS.get(type(node)):
                for name in value if isinstance(value, list) else [value]:
                    self._variable(name)
            else:
                self.write(value)

    def _variable(self, name: str) -> None:
        scope = next((scope for scope in reversed(self._scopes) if name in scope), None)
        if scope is None or scope is self._scopes[0]:
            self._outside.append(name)
        if scope is None:
            self._words.append(name)
            return
        if scope[name] is None:
            scope[name] = self._numbered = self._numbered + 1
        self._words.append(f"#{scope[name]}")
