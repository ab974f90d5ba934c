"""Prepare torch's versions of the memory-bound transformer operations, as `peers.pytorch` describes."""

import numpy as np

from kernelfleet.kernels.peers.pytorch import Array, Prepared, tensors
from kernelfleet.kernels.suite.transformer.formulas import EPSILON, HEAD


def for_rms_norm(x: Array, gain: Array, out: Array) -> Prepared:
    torch, source, gains, target = tensors(x, gain, out)
    return (lambda: target.copy_(torch.rms_norm(source, gains.shape, gains, EPSILON)),)


def for_softmax(x: Array, out: Array) -> Prepared:
    torch, source, target = tensors(x, out)
    return (lambda: torch.softmax(source, 1, out=target),)


def for_rope(x: Array, turns: Array, out: Array) -> Prepared:
    """Prepare rotary position embedding. ``turns[row]`` holds the cosines of a token's angles, and then their sines."""

    def halves(array: Array) -> list[Array]:
        return np.split(array.reshape(len(array), -1, HEAD), 2, axis=2)

    torch, low, high, cos, sin, new_low, new_high = tensors(*halves(x), *halves(turns), *halves(out))

    def rotate() -> None:
        torch.mul(low, cos, out=new_low).addcmul_(high, sin, value=-1)
        torch.mul(low, sin, out=new_high).addcmul_(high, cos)

    return (rotate,)


def for_silu(x: Array, out: Array) -> Prepared:
    torch, source, target = tensors(x, out)
    silu = torch.ops.aten.silu.out
    return (lambda: silu(source, out=target),)


def for_look_up(ids: Array, table: Array, out: Array) -> Prepared:
    torch, rows, source, target = tensors(ids, table, out)
    return (lambda: torch.index_select(source, 0, rows, out=target),)
