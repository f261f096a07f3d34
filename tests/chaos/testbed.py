"""The cluster under test: its daemons, the filter between them, and what they say."""

import json
import re
import shutil

from harness import namespaces
from harness.cluster import Cluster
from harness.processes import BIN, Process, clean_environment

# Seconds. Every storm is well within the rebuild timeout, after which members would rightly give up.
LIMITS = {"silence_timeout": 1, "restart_grace": 2, "stall_timeout": 2, "rebuild_timeout": 15}
FILTER = """flush ruleset
add table bridge chaos
add chain bridge chaos links { type filter hook forward priority 0; }
"""


def obstacle():
    """Why this machine cannot run it, if it cannot."""
    return namespaces.obstacle() or (not shutil.which("nft") and "needs nftables")


class Testbed:
    def __init__(self, lab, journal, program):
        self.lab = lab
        self.journal = journal
        settings = {name: f"{LIMITS[name]}s" for name in ("silence_timeout", "restart_grace")}
        self.cluster = Cluster(lab, settings, program=program)
        self.nodes = self.cluster.nodes
        self.voters = self.cluster.founders
        # A restart would hide a leak, so these two are only ever paused and cut off.
        self.lasting = [self.voters[0], self.cluster.witness]
        self.coordinator = self.voters[0]
        self.filters = []
        self.log_offsets = {}
        self.events_since = []

    def set_filters(self, filters):
        """Each is (links, percent): so much of the traffic is dropped on each (sender, receiver)."""
        self.filters = filters
        rules = [
            f"add rule bridge chaos links iifname {sender.host.port} oifname {receiver.host.port} "
            f"ether type ip numgen random mod 100 <= {percent - 1} drop\n"
            for links, percent in filters
            for sender, receiver in links
        ]
        self.cluster.network.switch.run("nft", "-f", "-", text=FILTER + "".join(rules))

    def start_on_witness(self, program, *words):
        node, log = self.cluster.witness, self.lab.log_path(program)
        env = clean_environment(REGROUP_SOCKET=node.socket)
        return self.lab.adopt(Process([BIN / program, *words], log, env, preexec_fn=node.host.enter))

    def watch_elections(self):
        for node in self.voters:
            path = node.daemon.log_path
            with path.open("rb") as log:
                log.seek(self.log_offsets.get(path, 0))
                lines = log.read().rpartition(b"\n")[0]
            self.log_offsets[path] = self.log_offsets.get(path, 0) + len(lines)
            for term in re.findall(rb"now the coordinator, in term (\d+)", lines):
                self.coordinator = node
                self.journal.write("elected", node=node.name, term=int(term))

    def find_crashes(self):
        """Only while no fault is under way."""
        crashed = [node for node in self.nodes if node.daemon.popen.poll() is not None]
        for node in crashed:
            self.journal.write("daemon_crashed", node=node.name, status=node.daemon.popen.returncode)
        return crashed

    def fetch_events(self, node):
        """Those since the last answer, or None without a quorum."""
        done = node.daemon.cli("events", "--json", *self.events_since)
        if done.returncode:
            return None
        events = [json.loads(line) for line in done.stdout.splitlines()]
        self.journal.write("events", node=node.name, events=events)
        if events:
            self.events_since = ["--since", events[-1]["time"]]
        return events

    def declare_nodes_repaired(self):
        """As an operator would. A node that keeps failing is quarantined, and would take no new job."""
        return all(
            self.cluster.witness.daemon.cli("undrain", node.name).returncode == 0 for node in self.nodes
        )

    def is_whole(self):
        return len(self.cluster.names("state", "up")) == len(self.nodes)
