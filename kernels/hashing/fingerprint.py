"""Hash a benchmark's code, with the helpers and constants that it uses, so that history can tell when it changed.

Each result stores two `Hashes`. The *definition hash* covers what is computed, and times are compared only while it
stays the same. The *code hash* covers how one variant, or implementation, computes it. Only *own code* is hashed by its
source: kernelfleet, the package that defines what is hashed, and whatever is not installed. A function of any other
library counts by its name.

The hashes ignore comments, layout, file names, the names of local variables, the host and the Python version. Take them
before the code runs, since running can change a dict or a list. A change to what is hashed cuts every stored history in
two, so tests/formats/hashes.json pins the hashes.
"""

import dataclasses
import enum
import functools
import hashlib
import inspect
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import FunctionType, MappingProxyType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from kernelfleet.kernels.api import Benchmark, Variant
from kernelfleet.kernels.api.compiled_variant import Compiled
from kernelfleet.kernels.hashing import syntax
from kernelfleet.kernels.hashing.module_names import hashed_name
from kernelfleet.kernels.hashing.reproducibility import Namespace, OwnCode, describes_target, is_assigned, statements_of
from kernelfleet.kernels.host.facts import Host

#: Objects are followed no deeper than this, so that a long linked list cannot exhaust the stack.
_MOST_DEPTH = 60
_NUMBA_OPTIONS = ("fastmath", "parallel", "boundscheck")
_SPECIAL_METHODS = ("__init__", "__post_init__", "__call__", "__getitem__")


class Hashes(NamedTuple):
    #: Covers the function that builds the inputs, the reference, and whether the data is kept out of the caches.
    definition: str
    #: Covers the variant's function, its ``prepare``, and its configuration if it is tuned.
    code: str


def hashes_of(benchmark: Benchmark, variant: Variant) -> Hashes:
    """Return the two hashes that are stored with a variant's results."""
    if benchmark.stored_definition:
        definition = benchmark.stored_definition
    elif benchmark.version is None:
        # A case's parameters are passed by name, so for these two functions the order of the names matters.
        parameters = {name for case in benchmark.timed for name in case}
        # A reference from a library counts by name, so that upgrading the library splits no history.
        hasher = _Hasher(_own_code([benchmark.build]))
        for function in (benchmark.build, benchmark.cold):
            hasher.note_keywords(function, parameters)
        definition = hasher.hash((benchmark.build, variant.reference, benchmark.cold))
    else:
        definition = fingerprint("version", benchmark.version)
    configured = () if variant.config is None else (variant.config,)
    return Hashes(definition, fingerprint(variant.function, variant.prepare, *configured))


def fingerprint(*roots: Any) -> str:
    """Hash functions and values, with all that they reach. Libraries other than their own count by name alone."""
    return _Hasher(_own_code(roots)).hash(roots)


def _own_code(roots: Iterable[Any]) -> OwnCode:
    packages = {str(getattr(root, "__module__", "")).partition(".")[0] for root in roots}
    return OwnCode({"kernelfleet"} | (packages - {"", "numpy", *sys.stdlib_module_names}))


def _digest(parts: Iterable[str]) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()[:16]


class _Hasher:
    """Walks from some values to everything that they use, and reduces it all to one digest.

    ``trust_arrays`` says whether the arrays in a value have the same contents in every process and on every host. Only
    then are their contents hashed.
    """

    def __init__(self, own: OwnCode) -> None:
        self._own = own
        self._depth = 0
        #: Each object met so far, with its digest. Holding the object keeps its id from being used again.
        self._seen: dict[int, tuple[Any, str]] = {}
        self._seen_globals: set[tuple[int, str]] = set()
        self._functions: list[FunctionType] = []
        self._keywords: set[tuple[str, str]] = set()

    def hash(self, roots: tuple[Any, ...]) -> str:
        return _digest([self.describe(roots, trust_arrays=True), *self._keyword_positions()])

    def note_keywords(self, function: Any, keywords: Iterable[str]) -> None:
        """Record that a function is called with these keyword arguments."""
        self._keywords |= {(getattr(function, "__name__", ""), keyword) for keyword in keywords}

    def _keyword_positions(self) -> Iterator[str]:
        """Describe the parameters that are passed by name. Unlike other locals, swapping two changes the meaning."""
        for index, function in enumerate(self._functions):
            code = function.__code__
            for position, name in enumerate(code.co_varnames[: code.co_argcount]):
                if (function.__name__, name) in self._keywords:
                    yield f"{index} {position} {name}"

    def describe(self, value: Any, trust_arrays: bool) -> str:
        """Return text that stands for a value. Without ``trust_arrays``, an array counts by its shape and type."""
        if isinstance(value, enum.Enum):
            return f"{value.name}={self.describe(value.value, trust_arrays)}"
        if isinstance(value, np.generic):
            return f"{value.dtype} {value.item()!a}"
        # A path counts by its last part, since each checkout has its own folders. C source that opens with a comment
        # also starts with a slash, and counts in full.
        if isinstance(value, str) and value.startswith("/") and not value.startswith(("//", "/*")):
            return ascii(PurePath(value).name)
        if isinstance(value, bool | int | float | complex | str | bytes | range | slice | None):
            return ascii(value)
        if id(value) not in self._seen:
            if self._depth >= _MOST_DEPTH:
                return "too deep"
            self._depth += 1
            self._seen[id(value)] = value, "cycle"
            self._seen[id(value)] = value, _digest(self._parts(value, trust_arrays))
            self._depth -= 1
        return self._seen[id(value)][1]

    def _parts(self, value: Any, trust_arrays: bool) -> list[str]:
        """Return the pieces of text from which the digest of a container, a function or another object is made."""

        def each(items: Iterable[Any]) -> list[str]:
            return [self.describe(item, trust_arrays) for item in items]

        if isinstance(value, tuple | list | deque):
            return ["sequence", *each(value)]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(each(value))]
        if isinstance(value, dict | MappingProxyType):
            keys = sorted(value, key=lambda key: self.describe(key, trust_arrays))
            return ["mapping", *each(keys), *each(value[key] for key in keys)]
        if isinstance(value, np.ndarray):
            layout = [str(value.dtype), str(value.shape), str(value.flags.c_contiguous)]
            if not trust_arrays or isinstance(value, np.memmap):
                return layout
            return layout + (each(value.flat) if value.dtype.hasobject else [_array_digest(value)])
        if isinstance(value, np.dtype):
            return [str(value)]
        if isinstance(value, Compiled):
            return value.identity
        if isinstance(value, Host):  # The worker fills it in with facts of the host.
            return ["host"]
        if isinstance(value, Benchmark):  # Adding a variant must not change the others' hashes.
            return each([value.name, value.build, value.reference])
        if isinstance(value, FunctionType) and self._own.includes(value.__module__, value.__code__.co_filename):
            return self._function(value)
        if isinstance(value, functools.partial):
            self.note_keywords(value.func, value.keywords)
            trusted = trust_arrays and self._trusts_arrays_of(getattr(value.func, "py_func", value.func))
            return [self.describe(part, trusted) for part in (value.func, value.args, value.keywords)]
        if isinstance(value, MethodType):
            return each([value.__func__, value.__self__])
        if isinstance(value, type) and self._is_users_class(value):
            return each([value.__bases__, _members(value)])
        if isinstance(value, ModuleType):
            return [hashed_name(value.__name__)]
        if isinstance(value, type | FunctionType) or inspect.isbuiltin(value):
            return [value.__name__]
        return each(self._inside_object(value))

    def _inside_object(self, value: Any) -> list[Any]:
        """Return what counts in an object of any other class."""
        attributes = getattr(value, "__dict__", None)
        if not isinstance(attributes, dict | MappingProxyType):  # A proxy's __getattr__ may answer to any name.
            attributes = {}
        if inner := attributes.get("py_func") or attributes.get("_defn"):  # What numba wraps.
            options = attributes.get("targetoptions", {})
            return [inner, *(options.get(name) or None for name in _NUMBA_OPTIONS)]
        if callable(value) and "__wrapped__" in attributes:  # As by functools.cache.
            return [attributes["__wrapped__"]]
        if isinstance(value, staticmethod | classmethod):
            return [value.__func__]
        if isinstance(value, property):
            return [value.fget]
        if dataclasses.is_dataclass(value):
            return [type(value), {field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)}]
        if isinstance(value, SimpleNamespace) or self._is_users_class(type(value)):
            return [type(value), attributes]
        if callable(value):
            return [getattr(value, "__name__", None), type(value).__call__]
        return []

    def _is_users_class(self, kind: type) -> bool:
        """Say whether a class's members count. kernelfleet's do not, so that a new `Case` splits no history."""
        return not kind.__module__.startswith("kernelfleet.") and self._own.includes_module(
            sys.modules.get(kind.__module__)
        )

    def _trusts_arrays_of(self, function: Any) -> bool:
        if not isinstance(function, FunctionType):
            return False  # There is no source to tell how they were made.
        return not self._own.may_hold_varying_arrays(function.__globals__, function.__code__)

    def _function(self, function: FunctionType) -> list[str]:
        """Describe a function of own code: its source, its closure and defaults, and the globals that it names."""
        code = function.__code__
        source = syntax.function_source(code.co_filename, code)
        self._functions.append(function)
        closure = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # The variable has not been assigned.
                closure[name] = cell.cell_contents
        held = [closure[name] for name in source.outside_names if name in closure]
        held += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
        is_plain = all(isinstance(value, int | float | str | FunctionType | None) for value in held)
        parts = [source.text, self.describe(held, is_plain or self._trusts_arrays_of(function))]
        names = [name for name in source.outside_names if name not in code.co_freevars]
        return parts + self._reached(source, function.__globals__, names, modules=held)

    def _reached(
        self, source: syntax.CanonicalCode, namespace: Namespace, names: Iterable[str], modules: Iterable[Any] = ()
    ) -> list[str]:
        """Describe the globals that some code names, and what it takes from modules of the same project."""
        self._keywords |= source.keywords
        names = [name for name in names if name in namespace and not name.startswith("__")]
        parts = [self._global(namespace, name) for name in names]
        candidates = [*modules, *(namespace[name] for name in names)]
        queue = list(dict.fromkeys(filter(self._own.includes_module, candidates)))
        for module in queue:  # It grows, for ``package.module.name``.
            members = vars(module)
            for name in source.attributes:
                if name not in members or name.startswith("__"):
                    continue
                if not isinstance(members[name], ModuleType):
                    parts.append(self._global(members, name))
                elif self._own.includes_module(members[name]) and members[name] not in queue:
                    queue.append(members[name])
        return parts

    def _global(self, namespace: Namespace, name: str) -> str:
        """Describe a global by its value or, if that would vary, by the statements that make it."""
        value = namespace[name]
        home = self._own.home_of(namespace, name)
        if isinstance(value, ModuleType):
            return hashed_name(value.__name__)
        if home is None:
            is_state = isinstance(value, dict | list | set | np.ndarray)  # A library's own, such as sys.modules.
            return name if is_state else self.describe(value, trust_arrays=True)
        if describes_target(home[0]):
            return name
        if isinstance(value, type):
            return self.describe(value, trust_arrays=not self._own.varies(*home))
        if isinstance(value, Benchmark | Host) or not is_assigned(*home) or not self._own.varies(*home):
            return self.describe(value, trust_arrays=True)
        if (id(home[0]), home[1]) in self._seen_globals:
            return name
        self._seen_globals.add((id(home[0]), home[1]))
        source = syntax.statements_source(statements_of(*home))
        return _digest([source.text, *self._reached(source, home[0], source.outside_names)])


def _array_digest(array: np.ndarray) -> str:
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).hexdigest()


def _members(kind: type) -> dict[str, Any]:
    """Return a class's constants and methods, without those that Python or `dataclasses` added."""
    return {
        name: value
        for name, value in vars(kind).items()
        if (name in _SPECIAL_METHODS or not name.startswith("__"))
        and not (isinstance(value, FunctionType) and syntax.definition_of(value.__code__) is None)
    }
