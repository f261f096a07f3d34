"""What the harness did and saw, as JSON lines for the checker."""

import json
import time


class Journal:
    def __init__(self, folder):
        self.path = folder / "journal"

    def write(self, kind, **fields):
        with self.path.open("a") as file:
            print(json.dumps({"kind": kind, "time": time.time(), **fields}), file=file)
