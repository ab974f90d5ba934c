"""Describe tensors and graphs to ggml. Shapes are in numpy's order, which is the reverse of ggml's."""

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, Self

import numpy as np

from kernelfleet.kernels.peers.calls import keep_alive, stored_call
from kernelfleet.kernels.peers.ggml_backends import (
    backends,
    call,
    cpu_device,
    plain_buffer_type,
    rearranging_buffer_types,
    require_type,
)
from kernelfleet.kernels.vector.arrays import empty_aligned

_KINDS = {"float32": "F32", "float16": "F16", "int32": "I32", "int64": "I64"}
#: More than the description of a tensor takes, with its share of a graph.
_TENSOR_BYTES = 1024
_LINE = 64
#: Older releases of ggml need the rows of a mask to be a multiple of this.
_MASK_ROWS = 64


class _ContextOptions(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


def type_number(kind: str) -> int:
    from gguf import GGMLQuantizationType

    return int(GGMLQuantizationType[kind])


def causal_mask(queries: int, depth: int, keys: int) -> np.ndarray:
    """Return attention's mask, in which query ``i`` sees the first ``depth + i + 1`` keys."""
    is_seen = np.arange(keys) <= depth + np.arange(queries + -queries % _MASK_ROWS)[:, None]
    return np.where(is_seen, np.float16(0), np.float16(-np.inf))


class Tensors:
    """Room for some tensors and graphs. All that it holds is freed with it."""

    def __init__(self, most: int = 32, call: Callable[..., Any] = call) -> None:
        """``call`` calls the library that they are for."""
        self._call, self._resources = call, ExitStack()
        weakref.finalize(self, self._resources.close).atexit = False
        room = empty_aligned((_TENSOR_BYTES * (most + 32),), np.uint8)
        self.keep(room)
        self._open = self._resources.enter_context(ExitStack())
        self._context = call("init", _ContextOptions(room.nbytes, room.ctypes.data, True))
        self._open.callback(call, "free", self._context)
        self._buffers: dict[int, int] = {}

    def _owned(self, free: str, handle: int | None) -> int:
        if not handle:
            raise MemoryError("ggml could not allocate its tensors")
        self._resources.callback(self._call, free, handle)
        return handle

    def keep(self, *objects: object) -> Self:
        """Hold on to what these tensors point into."""
        keep_alive(self._resources, *objects)
        return self

    def op(self, name: str, *arguments: object) -> int:
        return int(self._call(name, self._context, *arguments))

    def new(self, kind: str, shape: Sequence[int]) -> int:
        """Return a tensor that has no memory yet."""
        return self.op("new_tensor", type_number(kind), len(shape), (ctypes.c_int64 * len(shape))(*shape[::-1]))

    def place(self, tensor: int, array: np.ndarray) -> int:
        """Make a tensor use an array's memory, and return the tensor."""
        address = array.ctypes.data
        if address not in self._buffers:
            self.keep(array)
            buffer = self._call("backend_cpu_buffer_from_ptr", address - address % _LINE, array.nbytes + _LINE)
            self._buffers[address] = self._owned("backend_buffer_free", buffer)
        self._call("backend_tensor_alloc", self._buffers[address], tensor, address)
        return tensor

    def of(self, array: np.ndarray) -> int:
        return self.place(self.new(_KINDS[array.dtype.name], array.shape), array)

    def seen_as(self, view: int) -> int:
        """Finish a view of a tensor that has memory, and return the view."""
        self._call("backend_view_init", view)
        return view

    def allocated(self, buffer_type: int, tensors: Sequence[int]) -> tuple[int, int]:
        """Put tensors of one size in a new buffer, one after another. Return its address and the bytes of each."""
        pitch = -(-self._call("backend_buft_get_alloc_size", buffer_type, tensors[0]) // _LINE) * _LINE
        buffer = self._call("backend_buft_alloc_buffer", buffer_type, pitch * len(tensors))
        base = self._call("backend_buffer_get_base", self._owned("backend_buffer_free", buffer))
        for place, tensor in enumerate(tensors):
            self._call("backend_tensor_alloc", buffer, tensor, base + place * pitch)
        return base, pitch

    def copies(self, buffer_type: int, kind: str, shape: Sequence[int], data: np.ndarray, count: int) -> list[int]:
        """Return tensors that each hold ``data``, in the layout that a kind of buffer gives it."""
        tensors = [self.new(kind, shape) for _ in range(count)]
        base, pitch = self.allocated(buffer_type, tensors)
        self._call("backend_tensor_set", tensors[0], data.ctypes.data, 0, data.nbytes)
        for place in range(1, count):
            ctypes.memmove(base + place * pitch, base, pitch)
        return tensors

    def product(self, weights: int, x: int, chosen: int | None = None) -> int:
        """Return the product of ``x`` with a matrix, or with the experts that are ``chosen`` for each of its rows."""
        return self.op("mul_mat_id", weights, x, chosen) if chosen else self.op("mul_mat", weights, x)

    def graph(self, results: Sequence[int], most_nodes: int) -> int:
        graph = self.op("new_graph_custom", most_nodes, False)
        for result in results:
            self._call("build_forward_expand", graph, result)
        return graph

    def stored_call(self, library: ctypes.CDLL, backend: int, result: int) -> np.ndarray:
        """Plan the graph of one op, and return the argument of `calls.make_call`. Nothing can be added afterwards."""
        plan = self._call("backend_graph_plan_create", backend, self.graph([result], 16))
        self._open.close()  # ik_llama.cpp allows only 64 contexts at a time. The tensors stay in our own memory.
        self._resources.callback(self._call, "backend_graph_plan_free", backend, plan)
        return stored_call(library.ggml_backend_graph_plan_compute, (backend, plan), self._resources)


@functools.cache
def buffer_type_for(kind: str, shape: tuple[int, ...]) -> int:
    """Return the kind of buffer that llama.cpp puts some weights in: the first whose layout suits their product."""
    require_type(kind)
    for buffer_type in rearranging_buffer_types():
        trial = Tensors()
        weights = trial.new(kind, shape)
        trial.allocated(buffer_type, [weights])
        if len(shape) == 2:
            op = trial.product(weights, trial.new("F32", (512, shape[-1])))
        else:
            op = trial.product(weights, trial.new("F32", (512, 1, shape[-1])), trial.new("I32", (512, 1)))
        if call("backend_dev_supports_op", cpu_device(), op, result=ctypes.c_bool):
            return buffer_type
    return plain_buffer_type()


def backend_for(product: int, buffer_type: int, threads: int) -> int:
    """Return the backend that llama.cpp gives a product to."""
    cpu, blas = backends(threads)
    is_taken = blas and buffer_type == plain_buffer_type()
    return blas if blas and is_taken and call("backend_supports_op", blas, product, result=ctypes.c_bool) else cpu
