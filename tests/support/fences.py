"""Arrays that end at an unreadable page, so that a kernel that reads too far dies."""

import ctypes
import mmap

import numpy as np


def fenced(values):
    size = -(-values.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    space = np.frombuffer(mmap.mmap(-1, size + mmap.PAGESIZE), np.uint8)
    assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(space.ctypes.data + size), ctypes.c_size_t(mmap.PAGESIZE), 0) == 0
    array = space[size - values.nbytes : size].view(values.dtype).reshape(values.shape)
    array[...] = values
    return array
