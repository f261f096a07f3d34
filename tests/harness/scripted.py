"""A daemon that says what a test tells it to, and the messages for it."""

import contextlib
import os
import socket
import subprocess
import time

from harness.processes import BIN, PATIENCE, admin_socket, clean_environment

FORMING, RUNNING, RECOVERING, WAITING = 1, 2, 3, 4
FORMED, EXCLUDED, REBUILDING, RECOVERED, ENDED = 1, 3, 4, 5, 7
UP, DOWN, LOST = 1, 2, 3
INVALID, NO_QUORUM, FAILED = 1, 4, 7
NOON_US = 1936785600_000000  # 2031-05-17T12:00:00Z
DONE = {7: {4: {}}}


def varint(number):
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def encode(fields):
    """Protobuf from {number: value}; a value is a number, text, bytes, such a dict, or a list of these."""
    out = bytearray()
    for number, values in fields.items():
        for value in values if isinstance(values, list) else [values]:
            if isinstance(value, int):
                out += varint(number << 3) + varint(value)
            else:
                body = encode(value) if isinstance(value, dict) else os.fsencode(value)
                out += varint(number << 3 | 2) + varint(len(body)) + body
    return bytes(out)


def member(member_id, node="a"):
    return {1: member_id, 2: node, 3: 100 + member_id}


def group(name, state, members, founders, silent=(), gone=(), recovery=()):
    fields = {1: name, 2: state, 3: 2, 4: 70, 5: {1: founders, 2: 2, 3: "tcp"}, 6: members}
    five_minutes_ago_us = int((time.time() - 300) * 1e6)
    return {**fields, 7: list(silent), 8: list(gone), 9: list(recovery), 10: five_minutes_ago_us}


def event(sequence, kind, more=None):
    return {1: sequence, 2: NOON_US + 250, 3: kind, 4: os.geteuid(), 5: "job", 6: 2, 7: 70, **(more or {})}


def events_query(fields):
    """As an admin's command sends it: for all users, and with the old failures."""
    return encode({10: {2: {**fields, 40: {1: fields[1]} if 1 in fields else {}, 41: 1}}})


def status(*groups):
    return {7: {1: {1: list(groups)}}}


def page(events, after, more=False, lost=False):
    return {7: {2: {1: events, 2: after, 3: more, 4: lost}}}


def node(name, state, voter=False, coordinator=False, silent_ms=0):
    return {1: name, 2: state, 3: voter, 4: coordinator, 5: f"{name}:1", 6: silent_ms, 7: 8}


def troubled_everywhere(size):
    """The status of a group whose every member is silent, a straggler, leaving and catching up."""
    ids = list(range(size))
    job = group("job", RUNNING, [member(i) for i in ids], size, silent=ids)
    return {7: encode(status({**job, 12: [{1: i} for i in ids], 14: ids, 16: ids, 17: ids})[7])}


def nodes(*listed):
    return {7: {3: {1: list(listed), 2: 4}}}


def refusal(code, reason="why"):
    return {2: {1: code, 2: reason}}


@contextlib.contextmanager
def scripted_daemon(lab):
    """Gives a function that runs the command against a daemon that gives these replies.

    Its result also has the queries. A refusal ends a connection, and any further replies go to the next.
    """
    path = lab.folder / "scripted.sock"

    def converse(listener, replies, welcome):
        while replies:
            with listener.accept()[0] as connection, connection.makefile("rb") as requests:
                connection.settimeout(PATIENCE)
                reply = None
                while replies and 2 not in (reply or {}):
                    if not (request := requests.read(int.from_bytes(requests.read(4), "big"))):
                        break
                    if reply:
                        yield request
                    reply = replies.pop(0) if reply else {1: welcome or {1: 1}}
                    connection.sendall(len(encode(reply)).to_bytes(4, "big") + encode(reply))

    def call(words, *replies, stdout=subprocess.PIPE, welcome=None, under=(), **env):
        command = [*under, BIN / "regroup", "--socket", path, *words]
        pipes = {"stdout": stdout, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen(command, env=clean_environment(TZ="EAST-2", **env), **pipes) as process:
            try:
                queries = list(converse(listener, list(replies), welcome))
                out, err = process.communicate(timeout=PATIENCE * (5 if under else 1))
            finally:
                process.kill()
        done = subprocess.CompletedProcess(command, process.returncode, out, err)
        done.queries = queries
        return done

    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(PATIENCE)
        listener.bind(str(path))
        admin_socket(path).symlink_to(path)
        listener.listen()
        yield call
