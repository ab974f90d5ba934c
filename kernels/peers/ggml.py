"""Run operations in ggml, so that it can be timed beside our kernels. The libraries come from ``ggml-python``.

An operation runs as llama.cpp runs it: in a graph, with the weights repacked if ggml has a layout for them on this CPU.
Each ``for_`` function builds such a graph, untimed, and returns the argument of `calls.make_call`, which is timed.
"""

import ctypes
import functools
import importlib.util
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from kernelfleet.kernels.host.facts import HOST
from kernelfleet.kernels.peers.calls import bind, keep_alive, stored_call
from kernelfleet.kernels.vector import FEATURES

NEEDS = "module:ggml"
#: ggml's number for each of numpy's types.
_TYPES = {"float32": 0, "float16": 1}
#: Room for the descriptions of a few tensors and one graph.
_CONTEXT_BYTES = 1 << 16
#: The CPU features that ggml's products use if they were compiled in. Each maps to the ``NAME`` of the function
#: ``ggml_cpu_has_NAME``, which says whether it was.
_BUILT_WITH = {
    "avx2": "avx2",
    "avx512f": "avx512",
    "avx512_vnni": "avx512_vnni",
    "amx_int8": "amx_int8",
    "dotprod": "dotprod",
    "i8mm": "matmul_int8",
}


class _ContextOptions(ctypes.Structure):
    _fields_ = (("size", ctypes.c_size_t), ("buffer", ctypes.c_void_p), ("no_alloc", ctypes.c_bool))


@functools.cache
def library() -> ctypes.CDLL:
    """Return ggml's CPU backend. The functions of its base library are found through it too."""
    spec = importlib.util.find_spec("ggml")
    assert spec and spec.origin
    folder = Path(spec.origin).parent
    base, cpu = (ctypes.CDLL(str(min(folder.glob(f"lib*/libggml-{name}.*")))) for name in ("base", "cpu"))
    base.ggml_log_set(_IGNORE_LOG, None)
    cpu.ggml_cpu_init()
    return cpu


_IGNORE_LOG = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(lambda *_: None)


def built_for_less(**_: object) -> str | None:
    """Return a reason to skip ggml if it was built without some of this CPU's instructions, or else None.

    A lead over such a build would flatter our kernels.
    """
    unused = [
        name for name, word in _BUILT_WITH.items() if name in FEATURES and not library()[f"ggml_cpu_has_{word}"]()
    ]
    return f"this ggml was built without {', '.join(unused)}; build it again on this host" if unused else None


def _call(name: str, *arguments: Any, result: Any = ctypes.c_void_p) -> Any:
    return bind(library(), f"ggml_{name}", result)(*arguments)


class _Graph:
    """A graph of one op on numpy's own memory. Everything that it makes is freed with ``resources``."""

    def __init__(self, resources: ExitStack, threads: int = 1) -> None:
        self._resources = resources
        self.context = self._owned("free", _call("init", _ContextOptions(_CONTEXT_BYTES, None, True)))
        self._backend = self._owned("backend_free", _call("backend_cpu_init"))
        _call("backend_cpu_set_n_threads", self._backend, threads)

    def _owned(self, free: str, handle: int) -> int:
        self._resources.callback(_call, free, handle)
        return handle

    def tensor(self, kind: int, shape: tuple[int, ...]) -> int:
        return _call("new_tensor", self.context, kind, len(shape), (ctypes.c_int64 * len(shape))(*shape[::-1]))

    def place(self, tensor: int, array: np.ndarray) -> int:
        """Make a tensor use an array's memory, and return the tensor."""
        keep_alive(self._resources, array)
        buffer = self._owned(
            "backend_buffer_free", _call("backend_cpu_buffer_from_ptr", array.ctypes.data, array.nbytes)
        )
        _call("backend_tensor_alloc", buffer, tensor, array.ctypes.data)
        return tensor

    def input(self, array: np.ndarray) -> int:
        return self.place(self.tensor(_TYPES[array.dtype.name], array.shape), array)

    def _special_buffer_types(self) -> Iterator[int]:
        """Yield the kinds of buffer that rearrange weights for this CPU, the best first."""
        listing = _call("backend_reg_get_proc_address", _call("backend_cpu_reg"), b"ggml_backend_dev_get_extra_bufts")
        found = ctypes.CFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.c_void_p)(listing)(None)
        for buffer_type in found:
            if not buffer_type:
                return
            yield buffer_type

    def product(self, x: int, blocks: np.ndarray, kind: int, k: int) -> int:
        """Return the op that multiplies ``x`` by quantised weights, put in the first kind of buffer that suits it."""
        for buffer_type in self._special_buffer_types():
            weights = self.tensor(kind, (len(blocks), k))
            size = _call("backend_buft_get_alloc_size", buffer_type, weights)
            buffer = self._owned("backend_buffer_free", _call("backend_buft_alloc_buffer", buffer_type, size))
            _call("backend_tensor_alloc", buffer, weights, _call("backend_buffer_get_base", buffer))
            op = _call("mul_mat", self.context, weights, x)
            if _call("backend_supports_op", self._backend, op, result=ctypes.c_bool):
                _call("backend_tensor_set", weights, blocks.ctypes.data, 0, blocks.nbytes)
                return op
        return _call("mul_mat", self.context, self.place(self.tensor(kind, (len(blocks), k)), blocks), x)

    def computing(self, op: int, out: np.ndarray) -> tuple[np.ndarray]:
        """Plan a graph that computes ``op`` into ``out``, and return the argument of `calls.make_call`."""
        graph = _call("new_graph_custom", self.context, 16, False)
        _call("build_forward_expand", graph, self.place(op, out))
        plan = _call("backend_graph_plan_create", self._backend, graph)
        self._resources.callback(_call, "backend_graph_plan_free", self._backend, plan)
        return (stored_call(library().ggml_backend_graph_plan_compute, (self._backend, plan), self._resources),)


def for_product(x: np.ndarray, blocks: np.ndarray, kind: str, out: np.ndarray, threads: int = 1) -> tuple[np.ndarray]:
    from gguf import GGMLQuantizationType

    with ExitStack() as resources:
        graph = _Graph(resources, threads)
        return graph.computing(graph.product(graph.input(x), blocks, GGMLQuantizationType[kind].value, x.shape[1]), out)


def for_threaded_product(x: np.ndarray, blocks: np.ndarray, kind: str, out: np.ndarray) -> tuple[np.ndarray]:
    return for_product(x, blocks, kind, out, HOST.threads)


def for_decoding(q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool, out: np.ndarray) -> tuple[np.ndarray]:
    """Prepare attention for one query, which sees every key. For more, ggml's output has its axes in another order."""
    with ExitStack() as resources:
        graph, scale, off = _Graph(resources), ctypes.c_float(q.shape[2] ** -0.5), ctypes.c_float(0)
        op = _call("flash_attn_ext", graph.context, *map(graph.input, (q, k, v)), None, scale, off, off)
        return graph.computing(op, out)
