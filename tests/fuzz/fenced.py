"""Arrays that begin or end at a protected page, so that an overrun kills the process."""

import ctypes
import mmap
import sys

import numpy as np

SENTINEL = 0xA7


def _protect(address, size):
    address, size = ctypes.c_void_p(address), ctypes.c_size_t(size)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_uint32()
        assert ctypes.windll.kernel32.VirtualProtect(address, size, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(address, size, 0) == 0


class Fence:
    """Memory between two protected pages, with one array in it and sentinels everywhere else."""

    def __init__(self, size=1 << 17):
        page = mmap.PAGESIZE
        private = {} if sys.platform == "win32" else {"flags": mmap.MAP_PRIVATE}
        whole = np.frombuffer(mmap.mmap(-1, size + 2 * page, **private), np.uint8)
        for offset in (0, size + page):
            _protect(whole.ctypes.data + offset, page)
        self.memory = whole[page:-page]

    def place(self, shape, dtype, strides=None, at_end=True, alignment=1):
        """An array with these strides in elements, as near one of the pages as it can be."""
        itemsize = np.dtype(dtype).itemsize
        if strides is None:
            strides = [int(np.prod(shape[axis + 1 :])) for axis in range(len(shape))]
        reaches = [
            (n - 1) * s * itemsize for n, s in zip(shape, strides, strict=True) if all(shape)
        ]
        below = -sum(reach for reach in reaches if reach < 0)
        above = sum(reach for reach in reaches if reach > 0) + itemsize * all(shape)
        first = len(self.memory) - above if at_end else below + alignment - 1
        first -= first % alignment
        self.used = self.memory[max(first - below - 512, 0) : first + above + 512]
        self.used[:] = SENTINEL
        byte_strides = [stride * itemsize for stride in strides]
        self.array = np.ndarray(shape, dtype, self.memory, first, byte_strides)
        return self.array

    def untouched_outside(self):
        """Whether all that is not an element still holds the sentinel."""
        raw = self.array.view(f"u{self.array.itemsize}")
        kept = raw.copy()
        raw[...] = int.from_bytes([SENTINEL] * raw.itemsize)
        untouched = (self.used == SENTINEL).all()
        raw[...] = kept
        return bool(untouched)


def fenced(array, at_end=True):
    """A copy of `array` whose last byte, or first, is next to a protected page."""
    size = -(-max(array.nbytes, 1) // mmap.PAGESIZE) * mmap.PAGESIZE
    copy = Fence(size).place(array.shape, array.dtype, at_end=at_end)
    copy[...] = array
    return copy
