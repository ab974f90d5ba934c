"""These kernels compute ``C[m, n] = A[m, k]·B[n, k]ᵀ``, for bf16 into float32 and for int8 into int32.

They use Intel's AMX or vector instructions, inside the loops of ``gemm``. bf16 is held as its bits, in uint16.
"""
