"""One block of memory that every contender's process maps.

All of them then work on the very same pages, with the same luck in the caches, and no case pays
for fresh ones.
"""

import ctypes
import mmap
import os
from dataclasses import dataclass

import numpy as np

from .case import Array
from .native import libc

HUGE_PAGE = 2 << 20
MAP_FIXED = 0x10
MADV_COLLAPSE = 25

libc.mmap.restype = ctypes.c_void_p
libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
libc.madvise.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]


@dataclass(frozen=True)
class Arena:
    path: str
    size: int

    @staticmethod
    def create(size: int) -> "Arena":
        size = -(-size // HUGE_PAGE) * HUGE_PAGE
        file = os.memfd_create("lanewise-bench")
        os.ftruncate(file, size)
        for offset in range(0, size, HUGE_PAGE):
            os.pwrite(file, b"\0", offset)  # the kernel makes no huge page out of nothing
        return Arena(f"/proc/{os.getpid()}/fd/{file}", size)

    def map(self) -> tuple[Array, bool]:
        """The bytes, and whether they are on huge pages, as NumPy's large arrays are."""
        access = mmap.PROT_READ | mmap.PROT_WRITE
        room = libc.mmap(None, self.size + HUGE_PAGE, 0, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
        start = room + -room % HUGE_PAGE
        with open(self.path, "r+b") as file:
            flags = mmap.MAP_SHARED | MAP_FIXED
            if libc.mmap(start, self.size, access, flags, file.fileno(), 0) != start:
                raise OSError(ctypes.get_errno(), f"cannot map {self.size} bytes")
        # The kernel gives up at a page that is busy, and the next try goes on from there.
        huge = any(libc.madvise(start, self.size, MADV_COLLAPSE) == 0 for _ in range(8))
        return np.ctypeslib.as_array((ctypes.c_uint8 * self.size).from_address(start)), huge
