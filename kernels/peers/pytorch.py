"""Run operations in torch on the CPU, so that it can be timed beside our kernels.

A ``for_`` function, here or in a family, takes a benchmark's numpy arrays, wraps them as tensors without being timed,
and returns the argument of `call`, which is timed.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

NEEDS = "module:torch"
Array = np.ndarray
Prepared = tuple[Callable[[], Any]]


def call(op: Callable[[], Any]) -> None:
    op()


def tensors(*arrays: Array) -> tuple[Any, ...]:
    import torch

    return torch, *map(torch.from_numpy, arrays)


def for_matmul(x: Array, w: Array, out: Array) -> Prepared:
    torch, left, right, target = tensors(x, w.T, out)
    return (lambda: torch.mm(left, right, out=target),)
