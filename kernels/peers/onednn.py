"""Compute ``out = a·bᵀ`` with oneDNN's matmul primitive, so that it can be timed beside our kernels.

The inputs may be float32, bf16 (given as uint16) or int8. Each ``for_`` function does the untimed set-up, and returns
the argument of `calls.make_call`, which is timed.
"""

import ctypes
import functools
from contextlib import ExitStack
from typing import Any

import numpy as np

from kernelfleet.kernels.errors import Unavailable
from kernelfleet.kernels.host.libraries import load_library
from kernelfleet.kernels.peers.calls import bind, keep_alive, stored_call

NEEDS = "library:dnnl"
# The constants below have the values in oneDNN 3's dnnl_types.h.
_TYPES = {"uint16": 2, "float32": 3, "int32": 4, "int8": 5}
_CPU, _IN_ORDER, _ANY_LAYOUT, _ALLOCATE = 1, 1, 1, -1
_SOURCE, _DESTINATION, _WEIGHTS = 1, 17, 33
_QUERY_IMPLEMENTATION, _QUERY_WEIGHTS = 8, 131


def _check(name: str, *arguments: Any) -> None:
    """Call ``dnnl_NAME``, and raise RuntimeError if it fails."""
    if status := bind(load_library("dnnl"), f"dnnl_{name}", ctypes.c_int)(*arguments):
        raise RuntimeError(f"oneDNN's {name} failed with status {status}")


def _create(name: str, *arguments: Any) -> int:
    handle = ctypes.c_void_p()
    _check(name, ctypes.byref(handle), *arguments)
    return handle.value or 0


@functools.cache
def _engine_and_stream() -> tuple[int, int]:
    engine = _create("engine_create", _CPU, 0)
    return engine, _create("stream_create", engine, _IN_ORDER)


def _pair(values: Any) -> Any:
    return (ctypes.c_int64 * 2)(*values)


class _Objects:
    """Makes oneDNN's objects, each to be destroyed with ``resources``."""

    def __init__(self, resources: ExitStack) -> None:
        self._resources = resources
        self.engine, self.stream = _engine_and_stream()

    def make(self, kind: str, function: str, *arguments: Any) -> int:
        handle = _create(function, *arguments)
        self._resources.callback(_check, f"{kind}_destroy", handle)
        return handle

    def layout_of(self, array: np.ndarray) -> int:
        strides = _pair(stride // array.itemsize for stride in array.strides)
        description = (2, _pair(array.shape), _TYPES[array.dtype.name], strides)
        return self.make("memory_desc", "memory_desc_create_with_strides", *description)

    def any_layout_for(self, array: np.ndarray) -> int:
        """Describe an array's shape and type, and leave its layout for oneDNN to choose."""
        description = (2, _pair(array.shape), _TYPES[array.dtype.name], _ANY_LAYOUT)
        return self.make("memory_desc", "memory_desc_create_with_tag", *description)

    def memory_of(self, array: np.ndarray) -> int:
        keep_alive(self._resources, array)
        return self.make("memory", "memory_create", self.layout_of(array), self.engine, array.ctypes.data)

    def call(self, description: int, memories: dict[int, int]) -> tuple[int, ...]:
        """Return the arguments of ``dnnl_primitive_execute``."""
        table = np.array(list(memories.items()), np.int64)
        keep_alive(self._resources, table)
        return self.make("primitive", "primitive_create", description), self.stream, len(table), table.ctypes.data

    def reordered(self, array: np.ndarray, layout: int) -> int:
        """Return a oneDNN memory object that holds a copy of an array in another layout."""
        target = self.make("memory", "memory_create", layout, self.engine, _ALLOCATE)
        sides = (self.layout_of(array), self.engine, layout, self.engine, None)
        reorder = self.make("primitive_desc", "reorder_primitive_desc_create", *sides)
        _check("primitive_execute", *self.call(reorder, {_SOURCE: self.memory_of(array), _DESTINATION: target}))
        _check("stream_wait", self.stream)
        return target


def _prepare(a: np.ndarray, b: np.ndarray, out: np.ndarray, packs_weights: bool) -> tuple[np.ndarray]:
    library = load_library("dnnl")
    with ExitStack() as resources:
        objects = _Objects(resources)
        of_weights = objects.any_layout_for(b.T) if packs_weights else objects.layout_of(b.T)
        layouts = (objects.layout_of(a), of_weights, None, objects.layout_of(out))
        matmul = objects.make("primitive_desc", "matmul_primitive_desc_create", objects.engine, *layouts, None)
        _refuse_reference_code(matmul)
        if packs_weights:
            weights = objects.reordered(b.T, bind(library, "dnnl_primitive_desc_query_md")(matmul, _QUERY_WEIGHTS, 0))
        else:
            weights = objects.memory_of(b.T)
        memories = {_SOURCE: objects.memory_of(a), _WEIGHTS: weights, _DESTINATION: objects.memory_of(out)}
        return (stored_call(library.dnnl_primitive_execute, objects.call(matmul, memories), resources),)


def _refuse_reference_code(description: int) -> None:
    """Skip the variant if oneDNN has silently fallen back on plain loops. A lead over those would mean nothing."""
    name = ctypes.c_char_p()
    _check("primitive_desc_query", description, _QUERY_IMPLEMENTATION, 0, ctypes.byref(name))
    if (name.value or b"").startswith(b"ref"):
        raise Unavailable("oneDNN has only its reference loops for this case on this CPU")


def for_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> tuple[np.ndarray]:
    """Return the argument of `calls.make_call`, with ``b`` read in place."""
    return _prepare(a, b, out, packs_weights=False)


def for_packed_product(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> tuple[np.ndarray]:
    """Return the argument of `calls.make_call`, with ``b`` already in the layout that oneDNN likes best."""
    return _prepare(a, b, out, packs_weights=True)
