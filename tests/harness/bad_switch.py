"""bad_switch.py LOSS JITTER_MS PORT...: passes frames between the ports.

They come late and out of order, and some are lost. It ends with its input.
"""

import heapq
import random
import select
import socket
import sys
import time

SOL_PACKET, PACKET_VNET_HDR, ETH_P_ALL = 263, 15, 3
HEADER = 10  # bytes before each frame, which say what the sender left to the hardware, such as its checksum


def open_port(name):
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW, 0)
    port.setsockopt(SOL_PACKET, PACKET_VNET_HDR, 1)
    port.bind((name, ETH_P_ALL))
    return port


def main(loss, jitter_ms, *names):
    ports, port_of, due = [open_port(name) for name in names], {}, []
    print("ready", flush=True)
    while True:
        timeout = max(0, due[0][0] - time.monotonic()) if due else None
        ready, _, _ = select.select([sys.stdin, *ports], [], [], timeout)
        if sys.stdin in ready:
            return
        for port in ready:
            frame, (_, _, kind, *_) = port.recvfrom(1 << 17)
            if kind == socket.PACKET_OUTGOING or random.random() < float(loss):
                continue
            port_of[frame[HEADER + 6 : HEADER + 12]] = port
            heapq.heappush(due, (time.monotonic() + random.uniform(0, float(jitter_ms) / 1000), frame))
        while due and due[0][0] <= time.monotonic():
            _, frame = heapq.heappop(due)
            receiver, sender = (port_of.get(frame[at : at + 6]) for at in (HEADER, HEADER + 6))
            for port in [receiver] if receiver else ports:
                if port is not sender:
                    port.send(frame)


if __name__ == "__main__":
    main(*sys.argv[1:])
