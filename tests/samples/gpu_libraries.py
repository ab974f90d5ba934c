"""The built-in GPU peers, and variants that take and return CuPy's and torch's arrays, on stand-ins for both."""

import os

import ml_dtypes
import numpy as np

from kernelfleet.kernels import Case, benchmark, grid
from kernelfleet.kernels.suite.dispatch import overheads
from kernelfleet.kernels.suite.gpu_matmul import benchmarks as products
from kernelfleet.kernels.suite.transformer import formulas
from kernelfleet.kernels.suite.transformer.gpu import peers

if "CUDA_VISIBLE_DEVICES" in os.environ:  # In a measuring process.
    from support import fake_gpu, fake_gpu_libraries

    # The first GPU is a Hopper. The second is a Volta that shares the host's memory.
    is_first = os.environ["CUDA_VISIBLE_DEVICES"] == "0"
    fake_gpu.install()
    fake_gpu.FakeCUDADevice.INTEGRATED = not is_first
    fake_gpu_libraries.install("90" if is_first else "70")

BUILT_IN = [products.gpu_matmul_f32, products.gpu_matmul_fp16, products.gpu_matmul_bf16, products.gpu_matmul_int8]
BUILT_IN += [overheads.unified_memory]


@benchmark(grid(dtype=["float32", "bfloat16"]), reference=lambda x: x.T)
def transpose(rng, dtype):
    return Case(rng.random((2, 3)).astype(getattr(ml_dtypes, dtype, dtype)))


transpose.variant("cupy", device="cuda", arrays="cupy")(lambda x: fake_gpu_libraries.CupyArray(x.values.T))
transpose.variant("torch", device="cuda", arrays="torch")(lambda x: fake_gpu_libraries.Tensor(x.values.T))


@benchmark(reference=formulas.true_attention)
def attention(rng):
    q, k, v = (rng.random((3, length, 5), np.float32) for length in (2, 7, 7))
    return Case(q, k, v, out=np.empty_like(q))


peers.add_torch_attention(attention)
