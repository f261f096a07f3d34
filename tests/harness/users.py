"""Other users of a daemon. Only root can be them."""

import shutil
import subprocess
from pathlib import Path

from harness.processes import BIN, BUILD, PATIENCE, clean_environment

NOBODY = 65534
NAMELESS = 54321  # a uid without an entry in /etc/passwd


class Stranger:
    """Another user, with copies of the programs, since the checkout may be closed to them."""

    def __init__(self, lab, daemon, uid=NOBODY):
        self.identity = {"user": uid, "group": uid, "extra_groups": []}
        self.folder, self.socket = lab.folder, daemon.socket
        lab.folder.chmod(0o1777)
        for path in (BIN / "regroup", BIN / "worker_tcp", BUILD / "client/libregroup.so.0"):
            if not (lab.folder / path.name).exists():
                Path(shutil.copy(path, lab.folder)).chmod(0o755)
        self.worker_options = {
            "popen": {"executable": lab.folder / "worker_tcp", **self.identity},
            "LD_LIBRARY_PATH": lab.folder,
        }

    def cli(self, *words):
        env = clean_environment(REGROUP_SOCKET=self.socket)
        command = [self.folder / "regroup", *words]
        return subprocess.run(
            command, env=env, capture_output=True, text=True, timeout=PATIENCE, **self.identity
        )
