"""Run operations in the llama.cpp build that ``KERNELFLEET_GGML`` names, so that it is timed beside our kernels.

An operation runs as llama.cpp runs it, in a graph. Each ``for_`` function builds such a graph, untimed, and returns the
argument of `calls.make_call`, which is timed.
"""

from collections.abc import Collection
from typing import Any

import numpy as np

from kernelfleet.kernels.api import ThreadCount, threads_of
from kernelfleet.kernels.errors import Unavailable
from kernelfleet.kernels.host.facts import HOST
from kernelfleet.kernels.host.llama_builds import ggml_folder
from kernelfleet.kernels.peers import ggml_backends
from kernelfleet.kernels.peers.ggml_graphs import Tensors, buffer_type_for, causal_mask
from kernelfleet.kernels.vector import FEATURES

#: The CPU features that ggml's products use if they were compiled in, with ggml's names for them.
BUILT_WITH = {
    "avx2": "AVX2",
    "avx512f": "AVX512",
    "avx512_vnni": "AVX512_VNNI",
    "amx_int8": "AMX_INT8",
    "dotprod": "DOTPROD",
    "i8mm": "MATMUL_INT8",
}


def mismatch(library: str, built: Collection[str], known: Collection[str] = tuple(BUILT_WITH)) -> str | None:
    """Say why a build with some features is no fair peer here: it lacks some of the CPU's, or exceeds the ISA cap."""
    if unused := [name for name in known if name in FEATURES and BUILT_WITH[name] not in built]:
        return f"this {library} was built without {', '.join(unused)}; build it again on this host"
    beyond = [name for name in known if name not in FEATURES and BUILT_WITH[name] in built]
    return f"this {library} was built with {', '.join(beyond)}, which this machine may not use" if beyond else None


def reason_to_skip(**_: object) -> str | None:
    try:
        ggml_folder()
        return mismatch("ggml", ggml_backends.cpu_features())
    except Unavailable as reason:
        return str(reason)


def _computing(tensors: Tensors, op: int, out: np.ndarray, threads: ThreadCount) -> tuple[np.ndarray]:
    backend = ggml_backends.backends(threads_of(threads, HOST.threads)).cpu
    return (tensors.stored_call(ggml_backends.library(), backend, tensors.place(op, out)),)


def for_product(
    may_rearrange: bool, threads: ThreadCount, x: np.ndarray, blocks: np.ndarray, kind: str, out: np.ndarray
) -> tuple[np.ndarray]:
    tensors, shape = Tensors(), (len(blocks), x.shape[1])
    buffer_type = buffer_type_for(kind, shape)
    if buffer_type == ggml_backends.plain_buffer_type() and not may_rearrange:
        raise Unavailable("ggml has only one layout for these weights, which the variant ggml times")
    if may_rearrange:
        [weights] = tensors.copies(buffer_type, kind, shape, blocks, 1)
    else:
        weights = tensors.place(tensors.new(kind, shape), blocks)
    return _computing(tensors, tensors.product(weights, tensors.of(x)), out, threads)


def attention_op(tensors: Tensors, q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool) -> int:
    """Its answer has the queries as its first axis, and the heads as its second."""
    queries, keys = q.shape[1], k.shape[1]
    mask = causal_mask(queries, keys - queries if causal else keys, keys)
    return tensors.op("flash_attn_ext", *map(tensors.of, (q, k, v, mask)), q.shape[2] ** -0.5, 0.0, 0.0)


def for_attention(q: np.ndarray, k: np.ndarray, v: np.ndarray, causal: bool, out: np.ndarray) -> tuple[Any]:
    tensors = Tensors()
    return _computing(tensors, attention_op(tensors, q, k, v, causal), out, 1)
