"""Records the fixtures of the release that REGROUP_BUILD holds. See README.md."""

import shutil
import subprocess
import sys
from pathlib import Path

import exchanges
import mesh
import stored
import surface
import transcript
from harness.lab import open_lab
from harness.processes import BIN
from schema import Schema

COPIES = {
    "proto": ["proto/*.proto", "proto/page.h", "proto/futex_event.h", "proto/bounds.h"],
    "include/regroup": ["include/regroup/*.h"],
    "example": ["examples/train_tcp.c", "examples/model.h"],
}
EXCHANGES = {
    "clients": exchanges.record_clients,
    "node": exchanges.record_node,
    "voters": exchanges.record_voters,
    "mesh": mesh.record,
}
STATES = {"lone": stored.record_lone, "cluster": stored.record_cluster, "buddies": stored.record_buddies}


def copy_sources(folder):
    for target, patterns in COPIES.items():
        (folder / target).mkdir(parents=True)
        for path in (path for pattern in patterns for path in surface.ROOT.glob(pattern)):
            shutil.copy(path, folder / target)


def main():
    version = subprocess.check_output([BIN / "regroup", "--version"], text=True).split()[-1]
    folder = Path(__file__).parent / version
    if folder.exists():
        sys.exit(f"{folder} exists, and a release is recorded only once")
    copy_sources(folder)
    schema = Schema(folder / "proto")
    for name, record in EXCHANGES.items():
        with open_lab() as lab:
            transcript.save(folder / "exchanges" / f"{name}.jsonl", record(lab, schema))
    for name, record in STATES.items():
        with open_lab() as lab:
            record(lab, folder / "state" / name)
    (folder / "surface").mkdir()
    for name, survey in surface.SURVEYS.items():
        with open_lab() as lab:
            facts = sorted(set(survey(lab, folder)))
            (folder / "surface" / f"{name}.txt").write_text("".join(f"{fact}\n" for fact in facts))


if __name__ == "__main__":
    main()
