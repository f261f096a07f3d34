"""One of two processes whose step is a bare copy and send, of the bytes that a rank of FSDP2 has with AdamW.

It copies them in one piece, sends the copy to the other over TCP, and meanwhile receives the other's. It
takes the arguments of healthy_steps.py."""

import os
import socket
import sys
import threading
import time

from bench import turns

from .bare_link import move_all, touched_memory
from .shapes import BYTES_PER_PARAMETER, SHAPES

ADDRESS = ("127.0.0.1", 29600)


def connect(rank):
    if rank == 0:
        with socket.create_server(ADDRESS) as listener:
            return listener.accept()[0]
    while True:  # the trial's time limit bounds this
        try:
            return socket.create_connection(ADDRESS)
        except ConnectionRefusedError:
            time.sleep(0.01)


def main(_system, _backend, shape, clock_path, turn_count, timed_steps):
    size = SHAPES[shape].parameters * BYTES_PER_PARAMETER // 2
    state, copy, received = (touched_memory(size, 1) for _ in range(3))
    link = connect(int(os.environ["RANK"]))
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    clock = turns.Clock(clock_path, int(timed_steps))
    for _ in range(turns.step_count(int(turn_count), int(timed_steps))):
        clock.begin_step()
        copy[:] = state
        sender = threading.Thread(target=move_all, args=[link.send, copy])
        sender.start()
        move_all(link.recv_into, received)
        sender.join()


if __name__ == "__main__":
    main(*sys.argv[1:])
