"""Keeps down the memory of a worker that has many changelogs."""

import ctypes
import os
import platform

_M_ARENA_MAX = -8


def keep_one_heap() -> None:
    """glibc gives threads heaps of their own, and what is freed in one serves no other.

    Each partition's writer, reader and disk work on further threads. Call it before they start.
    """
    if platform.libc_ver()[0] == "glibc" and "MALLOC_ARENA_MAX" not in os.environ:
        ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
