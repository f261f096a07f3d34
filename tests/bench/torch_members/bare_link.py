"""Plain TCP at its fastest over loopback, which is from huge pages and in pieces of a few megabytes."""

import contextlib
import mmap

PIECE_BYTES = 4 << 20


def touched_memory(size, value):
    memory = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
    with contextlib.suppress(OSError):
        memory.madvise(mmap.MADV_HUGEPAGE)
    piece = bytes([value]) * PIECE_BYTES
    while memory.tell() < size:
        memory.write(piece[: size - memory.tell()])
    return memoryview(memory)


def move_all(call, memory):
    """`call` is a socket's send or recv_into."""
    while memory:
        moved = call(memory[:PIECE_BYTES])
        assert moved > 0
        memory = memory[moved:]
