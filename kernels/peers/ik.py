"""Run operations in the ik_llama.cpp build that ``KERNELFLEET_IK`` names, as `ggml` does in llama.cpp's."""

import ctypes
import functools
import os
from typing import Any

import numpy as np

from kernelfleet.kernels.api import ThreadCount, threads_of
from kernelfleet.kernels.errors import Unavailable
from kernelfleet.kernels.host.facts import HOST
from kernelfleet.kernels.host.llama_builds import ik_library
from kernelfleet.kernels.peers import ggml
from kernelfleet.kernels.peers.ggml_backends import calling
from kernelfleet.kernels.peers.ggml_graphs import Tensors
from kernelfleet.kernels.vector.arrays import empty_aligned

#: The features that it can be asked about.
_ASKABLE = ("avx2", "avx512f", "avx512_vnni")


@functools.cache
def library() -> ctypes.CDLL:
    """Its functions have the same names as llama.cpp's, so each library must look in itself first."""
    try:
        loaded = ctypes.CDLL(str(ik_library()), os.RTLD_LOCAL | getattr(os, "RTLD_DEEPBIND", 0))
    except OSError as error:
        raise Unavailable(f"{ik_library()} cannot be loaded: {error}") from None
    if not hasattr(loaded, "iqk_repack_tensor"):
        raise Unavailable(f"{ik_library()} is not ik_llama.cpp's")
    return loaded


_call = calling(library)


def reason_to_skip(**_: object) -> str | None:
    try:
        words = (ggml.BUILT_WITH[name] for name in _ASKABLE)
        built = [word for word in words if library()[f"ggml_cpu_has_{word.lower()}"]()]
    except Unavailable as reason:
        return str(reason)
    return ggml.mismatch("ik_llama.cpp", built, _ASKABLE)


@functools.cache
def _backend(threads: int) -> int:
    backend = int(_call("backend_cpu_init"))
    _call("backend_cpu_set_n_threads", backend, threads)
    return backend


def _computing(tensors: Tensors, op: int, out: np.ndarray, threads: ThreadCount) -> tuple[np.ndarray]:
    return (tensors.stored_call(library(), _backend(threads_of(threads, HOST.threads)), tensors.place(op, out)),)


def for_product(
    may_rearrange: bool, threads: ThreadCount, x: np.ndarray, blocks: np.ndarray, kind: str, out: np.ndarray
) -> tuple[np.ndarray]:
    tensors, own = Tensors(call=_call), empty_aligned(blocks.shape, np.uint8)
    own[:] = blocks
    weights = tensors.place(tensors.new(kind, (len(blocks), x.shape[1])), own)
    if may_rearrange:
        library().iqk_repack_tensor(ctypes.c_void_p(weights))
    return _computing(tensors, tensors.product(weights, tensors.of(x)), out, threads)


def for_attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool, out: np.ndarray) -> tuple[Any]:
    tensors = Tensors(call=_call)
    return _computing(tensors, ggml.attention_op(tensors, q, k, v, causal), out, 1)
