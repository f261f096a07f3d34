"""A member's page of version 1, by offsets that owe nothing to today's header."""

import mmap

# name: (offset, bytes). The fields of the word end on bytes, so each side can write its own alone.
OF_DAEMON = {"fence_epoch": (139, 3), "release": (744, 8)}
OF_MEMBER = {
    "intact_epoch": (80, 4),
    "stopped_epoch": (84, 4),
    "layout": (712, 8),
    "epoch": (136, 3),
    "committed": (128, 6),
    "is_prepared": (142, 1),
}
BYTES = 4096


class Page:
    def __init__(self, descriptor):
        self.memory = mmap.mmap(descriptor, BYTES)

    def read(self):
        """The member's fields are read first, so whatever of the daemon's led to them is seen as well."""
        fields = {**OF_MEMBER, **OF_DAEMON}.items()
        return {name: int.from_bytes(self.memory[at : at + size], "little") for name, (at, size) in fields}

    def write(self, values):
        for name, value in values.items():
            at, size = {**OF_MEMBER, **OF_DAEMON}[name]
            self.memory[at : at + size] = value.to_bytes(size, "little")
