"""Add NVIDIA's libraries to a benchmark as peers: cuBLAS through CuPy, and torch's attention.

A *peer* is another library's code for the same work, timed for comparison. ``declared`` is the benchmark to add it to.
CuPy and torch are imported only when a peer is measured.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from kernelfleet.kernels.api import Backend, Benchmark

#: TF32 keeps 10 bits of each input's fraction, and sums in float32.
TF32_TOLERANCE = 4e-3
#: The values of ``cudaDataType``, by numpy's name for the type.
_DATA_TYPES = {"float32": 0, "float16": 2, "int8": 3, "int32": 10, "bfloat16": 14}


class _Precision(NamedTuple):
    #: The name of its ``cublasComputeType_t``.
    compute: str
    #: The first compute capability, times ten, whose tensor cores have it; or None if it does not use them.
    tensor_cores_from: int | None
    #: The relative error that is allowed, or None for the benchmark's own.
    tolerance: float | None = None


_PRECISIONS = {
    "f32": _Precision("CUBLAS_COMPUTE_32F", None),
    "tf32": _Precision("CUBLAS_COMPUTE_32F_FAST_TF32", 80, TF32_TOLERANCE),
    "fp16": _Precision("CUBLAS_COMPUTE_32F", 70),
    "bf16": _Precision("CUBLAS_COMPUTE_32F", 80),
    "int8": _Precision("CUBLAS_COMPUTE_32I", 72),
}


def add_cublas_product(declared: Benchmark, precision: str) -> None:
    """Add ``cublas_PRECISION`` to a benchmark of ``out[m,n] = a[m,k] @ b[n,k].T``. It sums in 32 bits."""
    compute = _PRECISIONS[precision].compute

    def prepare(a: Any, b: Any, out: Any) -> tuple[Any, ...]:
        return (_product(a, b, out, compute),)

    _peer(declared, precision, prepare=prepare)(_call)


def _product(a: Any, b: Any, out: Any, compute: str) -> Callable[[], None]:
    """Return a call of ``cublasGemmEx``. CuPy's own matmul cannot give a wider type than it takes."""
    import cupy

    cublas, handle = cupy.cuda.cublas, cupy.cuda.get_cublas_handle()
    (m, k), n = a.shape, len(b)
    one, zero = np.ones(1, out.dtype), np.zeros(1, out.dtype)

    def matrix(array: Any, row_length: int) -> tuple[int, int, int]:
        return array.__cuda_array_interface__["data"][0], _DATA_TYPES[array.dtype.name], row_length

    # cuBLAS is column-major, and so sees each of these transposed: it computes out.T = b @ a.T.
    layout, inputs = (cublas.CUBLAS_OP_T, cublas.CUBLAS_OP_N, n, m, k), (*matrix(b, k), *matrix(a, k))
    rest = *matrix(out, n), getattr(cublas, compute), cublas.CUBLAS_GEMM_DEFAULT
    return lambda: cublas.gemmEx(handle, *layout, one.ctypes.data, *inputs, zero.ctypes.data, *rest)


def _call(configured: Callable[[], None]) -> None:
    configured()


def add_cupy_formula(declared: Benchmark, precision: str, function: Callable[..., None]) -> None:
    """Add a function that is written for numpy, on CuPy's arrays. Its products go to cuBLAS as f32 or tf32."""

    def prepare(*arrays: Any) -> tuple[Any, ...]:
        from cupy._core import _routines_linalg

        return _routines_linalg, *arrays

    def in_precision(linalg: Any, *arrays: Any) -> None:
        # CuPy's public switch, CUPY_TF32, would hold for other variants in this process too.
        before = linalg.get_compute_type(np.float32)
        wanted = linalg.COMPUTE_TYPE_TF32 if precision == "tf32" else linalg.COMPUTE_TYPE_DEFAULT
        linalg.set_compute_type(np.float32, wanted)
        try:
            function(*arrays)
        finally:
            linalg.set_compute_type(np.float32, before)

    _peer(declared, precision, prepare=prepare, arrays="cupy")(in_precision)


def _peer(declared: Benchmark, precision: str, **options: Any) -> Callable[..., Any]:
    """Return the decorator that adds the variant ``cublas_PRECISION``, which is skipped on a GPU that is too old."""
    _, first_capability, tolerance = _PRECISIONS[precision]

    def too_old(**_: Any) -> str | None:
        """cuBLAS would do without the tensor cores and say nothing."""
        import cupy

        if first_capability and int(cupy.cuda.Device().compute_capability) < first_capability:
            return f"{precision} on tensor cores needs compute capability {first_capability / 10}"
        return None

    return declared.variant(
        f"cublas_{precision}",
        needs="tensor_cores module:cupy" if first_capability else "module:cupy",
        backend=Backend.GPU_TENSOR_CORE if first_capability else Backend.GPU_COMPUTE,
        role="peer",
        device="cuda",
        tolerance=tolerance,
        skip=too_old,
        **options,
    )


def add_torch_attention(declared: Benchmark) -> None:
    """Add ``torch_cuda`` to a benchmark of attention over ``q``, ``k`` and ``v`` of ``[heads, length, dim]``."""

    def prepare(*tensors: Any) -> tuple[Any, ...]:
        import torch

        # The fused kernels take only four dimensions.
        return torch.nn.functional.scaled_dot_product_attention, *(tensor[None] for tensor in tensors)

    def attend(attention: Any, q: Any, k: Any, v: Any, out: Any) -> None:
        out.copy_(attention(q, k, v))

    declared.variant("torch_cuda", role="peer", device="cuda", arrays="torch", prepare=prepare)(attend)
