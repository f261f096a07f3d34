"""Follows the daemons' stored logs, since no command tells a voter's id, its votes, or whether it is only a
standby. docs/architecture.md has the frames, and proto/store.proto the numbers of the fields."""

import os
import struct
from collections import defaultdict

FILE_HEADER_BYTES, FRAME_HEAD_BYTES, FRAME_TAIL_BYTES = 12, 13, 1
VARINT, FIXED64, BYTES = 0, 1, 2  # Protobuf's wire types
NO_CONFIGURATION = {"position": [0, 0], "voters": [], "standbys": []}


def varint(data, at):
    """The number, and where it ends."""
    number = shift = 0
    while data[at] & 128:
        number |= (data[at] & 127) << shift
        at, shift = at + 1, shift + 7
    return number | data[at] << shift, at + 1


def decode(data):
    """The values of each field, by its number."""
    fields, at = defaultdict(list), 0
    while at < len(data):
        key, at = varint(data, at)
        if key & 7 == FIXED64:
            value, at = int.from_bytes(data[at : at + 8], "little"), at + 8
        else:
            assert key & 7 in (VARINT, BYTES)
            value, at = varint(data, at)
        if key & 7 == BYTES:
            value, at = data[at : at + value], at + value
        fields[key >> 3].append(value)
    return fields


def number(fields, field):
    return fields[field][0] if fields[field] else 0


def configuration(data, term, index):
    servers = [decode(server) for server in decode(data)[1]]
    return {
        "position": [term, index],
        "voters": [[server[2][0].decode(), number(server, 1)] for server in servers if not server[4]],
        "standbys": [[server[2][0].decode(), number(server, 1)] for server in servers if server[4]],
    }


class StoredLog:
    """One node's. Each change of its state goes into the journal."""

    def __init__(self, node, journal):
        self.name, self.path = node.name, node.state_dir / "log"
        self.journal = journal
        self.file, self.offset = None, 0
        self.configurations = []
        self.state = {"id": 0, "cluster": 0, "term": 0, "voted_for": 0, **NO_CONFIGURATION}

    def follow(self):
        if self.file:
            is_replaced = os.fstat(self.file.fileno()).st_nlink == 0
            self.read_frames()
            if is_replaced:
                self.close()
        if not self.file and self.path.exists():
            self.file, self.offset = self.path.open("rb", buffering=0), FILE_HEADER_BYTES
            self.read_frames()

    def read_frames(self):
        self.file.seek(self.offset)
        data, at = self.file.readall(), 0
        while at + FRAME_HEAD_BYTES <= len(data):
            start = at + FRAME_HEAD_BYTES
            end = start + struct.unpack_from("<I", data, at + 1)[0]
            if end + FRAME_TAIL_BYTES > len(data):
                break
            self.apply(decode(data[start:end]))
            at = end + FRAME_TAIL_BYTES
        self.offset += at

    def apply(self, record):
        state = {**self.state, "term": number(record, 3), "voted_for": number(record, 4)}
        for identity in map(decode, record[1]):
            state.update(id=number(identity, 2), cluster=number(identity, 3))
            self.configurations = []
        for snapshot in map(decode, record[2]):
            self.configurations = [configuration(snapshot[4][0], number(snapshot, 2), number(snapshot, 1))]
        if first := number(record, 5):
            self.configurations = [kept for kept in self.configurations if kept["position"][1] < first]
        for index, entry in enumerate(map(decode, record[6]), first):
            self.configurations += [configuration(data, number(entry, 1), index) for data in entry[2]]
        state.update(self.configurations[-1] if self.configurations else NO_CONFIGURATION)
        if state != self.state:
            self.state = state
            self.journal.write("stored", node=self.name, **state)

    def close(self):
        if self.file:
            self.file.close()
        self.file = None
