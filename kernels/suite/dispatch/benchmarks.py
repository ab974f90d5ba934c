"""Declare the ``dispatch`` benchmarks, whose times a dispatch policy is fitted to.

An *op* is one of eleven transformer operations. `workloads` declares a benchmark for each, and this file adds its
*variants*, the implementations that a policy chooses between. The other benchmarks time moving data, launching a GPU
kernel, and the dispatcher itself.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from kernelfleet.kernels.api import Backend
from kernelfleet.kernels.dispatch.request import Op
from kernelfleet.kernels.gemm.threaded import by_column
from kernelfleet.kernels.peers import pytorch
from kernelfleet.kernels.suite.attention import fused as attention
from kernelfleet.kernels.suite.attention.torch_peer import for_unmasked_attention
from kernelfleet.kernels.suite.dispatch import decision_time, overheads
from kernelfleet.kernels.suite.dispatch.workloads import OPS, multiply_adds
from kernelfleet.kernels.suite.linear import simple, tiled
from kernelfleet.kernels.suite.quantized.q4k import scalar as q4k_scalar
from kernelfleet.kernels.suite.quantized.q4k import simd as q4k_simd
from kernelfleet.kernels.suite.transformer import formulas
from kernelfleet.kernels.suite.transformer.cpu import scalar, simd, threaded, torch_peer
from kernelfleet.kernels.suite.transformer.gpu import launching, peers


def _slow_above(op: Op, most: int) -> Callable[..., str | None]:
    """Return a ``skip`` function that leaves out the cases of an op with more than ``most`` multiply-adds."""
    return lambda **params: "too slow to time at this size" if multiply_adds(op, params) > most else None


def _add(op: Op, one_lane: Any, vector: Any, sharing: Any, with_numpy: Any, cuda: str | None = None) -> None:
    """Add the variants that every op has.

    ``one_lane`` is the scalar kernel, and ``vector`` the SIMD one. ``sharing`` divides ``vector``'s work between
    threads. ``with_numpy`` is the numpy version, and ``cuda`` names a kernel in ``gpu/streaming.py``.
    """
    declared, slow = OPS[op], _slow_above(op, 1 << 24) if op.is_compute_heavy else None
    declared.variant("scalar", backend=Backend.CPU_SCALAR, role="baseline", skip=slow)(one_lane)
    declared.variant("simd", needs="sse2|neon")(vector)
    declared.variant("threads", needs="sse2|neon multicore", threads="all", prepare=threaded.running(vector))(sharing)
    needs = "module:gguf" if op is Op.DEQUANTIZE else "module:numpy"
    declared.variant("numpy", needs=needs, role="peer")(with_numpy)
    if cuda:
        launching.add_kernel(declared, "cuda", "streaming", cuda)


_add(Op.MATMUL, simple.scalar, tiled.simd, by_column, formulas.matmul)
_add(Op.ATTENTION, scalar.attention, attention.unmasked, threaded.by_head, formulas.attention)
_add(Op.RMS_NORM, scalar.rms_norm, simd.rms_norm, threaded.second_whole, formulas.rms_norm, "rms_norm")
_add(Op.SOFTMAX, scalar.softmax, simd.softmax, threaded.one_input, formulas.softmax, "softmax")
_add(Op.ROPE, scalar.rope, simd.rope, threaded.two_inputs, formulas.rope, "rope")
_add(Op.ELEMENTWISE_UNARY, scalar.silu, simd.silu, threaded.one_input, formulas.silu, "silu")
_add(Op.ELEMENTWISE_BINARY, scalar.add, simd.add, threaded.two_inputs, np.add, "add")
_add(Op.REDUCE, scalar.row_sums, simd.row_sums, threaded.one_input, formulas.row_sums, "row_sums")
_add(Op.EMBEDDING_LOOKUP, scalar.look_up, simd.look_up, threaded.second_whole, formulas.look_up, "look_up")
_add(Op.COPY, scalar.copy, simd.copy, threaded.one_input, formulas.copy, "copy")
_add(Op.DEQUANTIZE, q4k_scalar.whole, q4k_simd.whole, threaded.one_input, formulas.dequantize, "dequantize")

for _op, _prepare in (
    (Op.MATMUL, pytorch.for_matmul),
    (Op.ATTENTION, for_unmasked_attention),
    (Op.RMS_NORM, torch_peer.for_rms_norm),
    (Op.SOFTMAX, torch_peer.for_softmax),
    (Op.ROPE, torch_peer.for_rope),
    (Op.ELEMENTWISE_UNARY, torch_peer.for_silu),
    (Op.EMBEDDING_LOOKUP, torch_peer.for_look_up),
):
    OPS[_op].variant("torch", needs=pytorch.NEEDS, role="peer", prepare=_prepare)(pytorch.call)

launching.add_kernel(OPS[Op.MATMUL], "cuda", "products", "tiled")
launching.add_kernel(OPS[Op.MATMUL], "cuda_dots", "products", "dots", skip=_slow_above(Op.MATMUL, 1 << 28))
launching.add_kernel(OPS[Op.ATTENTION], "cuda", "products", "attention")
peers.add_cublas_product(OPS[Op.MATMUL], "f32")
peers.add_cublas_product(OPS[Op.MATMUL], "tf32")
peers.add_cupy_formula(OPS[Op.ATTENTION], "f32", formulas.attention)
peers.add_cupy_formula(OPS[Op.ATTENTION], "tf32", formulas.attention_by_head)
peers.add_torch_attention(OPS[Op.ATTENTION])

BENCHMARKS = [
    *OPS.values(),
    *(overheads.upload, overheads.download, overheads.unified_memory, overheads.launch, overheads.promotion),
    decision_time.decision,
]
