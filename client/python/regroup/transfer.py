"""Copies of host memory from one member to another, which the library makes while the program computes.

They work with any backend, inside any round or sync, and from any thread. The sends from one member to
another are matched with its receives in the order in which they were started. Start each receive in the round
of its send and with the same size, or the group fails.

A buffer is any contiguous object that `memoryview` takes. It is kept alive, and must be left alone, until
`wait` or the commit has returned or raised, or the sync has ended. The exception is a commit whose arguments
are refused, since that leaves the round open. After a failure, what a receive would have written is garbage.
A member can have `PENDING_MAX` unfinished transfers.
"""

from collections.abc import Callable

from regroup._joined import group_of
from regroup._native import Buffer, Pointer, check, lib, pin_buffer
from regroup.view import View, pointer_of

PENDING_MAX: int = lib.REGROUP_TRANSFERS_MAX


def _start(c_start: Callable[..., int], view: View, data: Pointer, peer: int) -> None:
    group = group_of(view)
    try:
        check(c_start(pointer_of(view), data, len(data), peer))
    finally:  # since a signal's handler can raise as the call returns
        group.keep_buffer(data)


def send(view: View, buffer: Buffer, peer: int) -> None:
    """Starts to send a buffer, and does not wait.

    Args:
        view: The view of the open round, and not a subgroup's.
        buffer: The bytes to send, of which there may be none.
        peer: The receiver's rank, which is not this member's.

    Raises:
        Interrupted: The round is over, or can no longer commit.
        Invalid: An argument is wrong.
        Final: This member is out.
    """
    _start(lib.regroup_transfer_send, view, pin_buffer(buffer, writable=False), peer)


def receive(view: View, buffer: Buffer, peer: int) -> None:
    """Starts to receive into a buffer, and does not wait.

    Args:
        view: The view of the open round, and not a subgroup's.
        buffer: Gets the bytes. It is writable, and has as many bytes as the sender's.
        peer: The sender's rank, which is not this member's.

    Raises:
        Interrupted: The round is over, or can no longer commit.
        Invalid: An argument is wrong.
        Final: This member is out.
    """
    _start(lib.regroup_transfer_receive, view, pin_buffer(buffer, writable=True), peer)


def wait(view: View) -> None:
    """Waits for every transfer that this member has started so far. The commit does so too.

    A send may need its receive to have started, so start the receives before waiting for the sends. A send
    has ended once the operating system has its bytes, and only a vote shows that the peer has them.

    Args:
        view: The view of the open round, and not a subgroup's.

    Raises:
        Interrupted: The round is over, or can no longer commit.
        Invalid: No round is open, or a receive differs from its send.
        Final: This member is out.
    """
    group = group_of(view)
    result = lib.regroup_transfer_wait(pointer_of(view))
    try:
        check(result)
    finally:
        group.release_buffers()
