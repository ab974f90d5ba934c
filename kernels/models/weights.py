"""Make random weights of any of GGUF's common types, and turn them back into numbers with the ``gguf`` package."""

import functools

import numpy as np

#: Where a block keeps its float16 factors, for the types that do not have just one at the start.
_FACTORS_AT = {
    "Q4_1": (0, 2),
    "Q5_1": (0, 2),
    "Q2_K": (80, 82),
    "Q3_K": (108,),
    "Q4_K": (0, 2),
    "Q5_K": (0, 2),
    "Q6_K": (208,),
}
#: ``gguf`` can quantise these. The other types are made of random bits.
_FROM_FLOATS = ("F32", "F16", "BF16")
#: About the standard deviation of a trained model's weights.
_SPREAD = 0.02


def random_rows(rng: np.random.Generator, kind: str, n: int, k: int) -> np.ndarray:
    """Return ``n`` rows of ``k`` weights, as bytes."""
    import gguf

    stored = gguf.GGMLQuantizationType[kind]
    if kind in _FROM_FLOATS:
        return np.asarray(gguf.quantize(_SPREAD * rng.standard_normal((n, k), np.float32), stored)).view(np.uint8)
    return _blocks(rng, kind, n * k // gguf.GGML_QUANT_SIZES[stored][0], _factor(kind)).reshape(n, -1)


def as_floats(rows: np.ndarray, kind: str) -> np.ndarray:
    import gguf

    return np.asarray(gguf.dequantize(rows, gguf.GGMLQuantizationType[kind]))


@functools.cache
def _factor(kind: str) -> float:
    return _SPREAD / float(as_floats(_blocks(np.random.default_rng(0), kind, 64, 1), kind).std())


def _blocks(rng: np.random.Generator, kind: str, count: int, factor: float) -> np.ndarray:
    import gguf

    blocks = rng.integers(0, 256, (count, gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[kind]][1]), np.uint8)
    if kind == "Q8_0":  # No quantiser writes -128, and some kernels rely on that.
        blocks += blocks == 0x80
    if kind == "MXFP4":  # Its factor is a power of two.
        blocks[:, 0] = 128 + round(np.log2(factor)) + rng.integers(-1, 2, count)
        return blocks
    for at in _FACTORS_AT.get(kind, (0,)):
        # A real tensor's factors are this alike. ggml looks them up in a table, which a wider spread would push out of
        # the L1 cache.
        factors = factor * rng.lognormal(0, 0.25, (count, 1)) * rng.choice([-1, 1], (count, 1))
        blocks[:, at : at + 2] = factors.astype("<f2").view(np.uint8)
    return blocks
