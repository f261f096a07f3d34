"""Stand-in nodes on loopback, served by three real voters or by three bare servers."""

import json
import subprocess

from harness.ports import reserve_port
from harness.processes import BIN, Daemon

VOTERS = 3


class Fleet:
    """Has formed one group of eight members for each node. tests/bench/scale/driver.c lists the commands."""

    def __init__(self, lab, nodes, **settings):
        self.lab, self.nodes, self.settings = lab, nodes, settings
        self.key = lab.folder / "key"
        subprocess.run([BIN / "regroup", "keygen", self.key], check=True, capture_output=True)
        self.ports = [reserve_port() for _ in range(VOTERS)]
        self.voters = {index: self.start_voter(index) for index in reversed(range(VOTERS))}
        self.driver = lab.spawn([BIN / "scale_nodes", nodes, self.key, *self.ports])
        self.do("dial")
        self.forming_ms = self.do("found")["ms"]

    def start_voter(self, index):
        name, folder = f"voter{index}", self.lab.folder
        voters = ",".join(f"voter{i}=127.0.0.1:{port}" for i, port in enumerate(self.ports))
        arguments = ["--voters", voters, "--key-file", self.key, "--state-dir", folder / f"{name}.state"]
        arguments += ["--listen", f"127.0.0.1:{self.ports[index]}"]
        log = self.lab.log_path(name)
        return self.lab.adopt(
            Daemon("regroupd", folder / f"{name}.sock", log, self.settings, name, arguments)
        )

    def do(self, *command):
        self.driver.send(" ".join(map(str, command)))
        line = self.driver.line()
        assert line, self.driver.log()
        return json.loads(line)

    def coordinator(self):
        return self.voters[self.do("look")["coordinator"]]

    def set_up_tree(self):
        """Until the votes go through relays."""
        return self.do("set_up_tree")

    def weigh_vote(self):
        return self.do("weigh", self.coordinator().pid)

    def fail_over(self):
        """Kills the coordinator, and starts it again once another has released a vote."""
        index = self.do("look")["coordinator"]
        answer = self.do("failover", self.voters[index].pid)
        self.voters[index].wait()
        self.voters[index] = self.start_voter(index)
        self.do("dial")
        return answer


class BareFleet(Fleet):
    def set_up_tree(self):
        """Every node votes directly."""
        return self.do("vote")

    def start_voter(self, index):
        followers = self.ports[1:] if index == 0 else []
        log = self.lab.folder / f"{index}.records"
        server = self.lab.spawn(
            [BIN / "scale_bare", self.nodes, self.key, log, self.ports[index], *followers]
        )
        assert server.line() == "ready", server.log()
        return server
