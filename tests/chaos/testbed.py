"""The cluster under test: its daemons, the filter between them, and what they say."""

import json
import re
import shutil
import sys

import starvation
from harness import namespaces
from harness.cluster import PORT, Cluster
from harness.processes import BIN, Process, clean_environment
from stored_logs import StoredLog

# Seconds. Every storm is well within the rebuild timeout, after which members would rightly give up.
LIMITS = {"silence_timeout": 1, "restart_grace": 2, "stall_timeout": 2, "rebuild_timeout": 15}
REPLACE_AFTER = 3  # seconds
VOTERS = 3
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
        settings["replace_voters_after"] = f"{REPLACE_AFTER}s"
        self.cluster = Cluster(lab, settings, VOTERS, program=program, all_listen_at=f"0.0.0.0:{PORT}")
        self.nodes, witness = self.cluster.nodes, self.cluster.witness
        # One daemon keeps no log, as most in a shared cluster. It would rightly grow if it became a voter.
        witness.stop_daemon()
        witness.listens = False
        witness.start()
        self.logs = {node: StoredLog(node, journal) for node in self.nodes if node.listens}
        # A restart would hide a leak, so these two are only ever paused and cut off. The first is an initial
        # voter, and only while one of those runs is it promised that no second cluster is founded.
        self.lasting = [self.cluster.founders[1], witness]
        self.coordinator = self.nodes[0]
        self.filters = []
        self.log_offsets = {}
        self.events_since = []
        self.starvation = None

    def watch_starvation(self):
        self.starvation = self.lab.spawn([sys.executable, "-B", starvation.__file__, self.lab.folder])
        self.starvation.send(*(f"{node.name} {node.daemon.pid}" for node in self.nodes))

    def start_again(self, node):
        node.start()
        self.starvation.send(f"{node.name} {node.daemon.pid}")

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
        for node in self.logs:
            path = node.daemon.log_path
            with path.open("rb") as log:
                log.seek(self.log_offsets.get(path, 0))
                lines = log.read().rpartition(b"\n")[0]
            self.log_offsets[path] = self.log_offsets.get(path, 0) + len(lines)
            for term in re.findall(rb"now the coordinator, in term (\d+)", lines):
                self.coordinator = node
                self.journal.write("elected", node=node.name, term=int(term))

    def watch_logs(self):
        for log in self.logs.values():
            log.follow()

    def voters(self):
        """By the latest list that any node has stored."""
        latest = max((log.state for log in self.logs.values()), key=lambda state: state["position"])
        return [node for node in self.nodes if node.name in dict(latest["voters"])]

    def has_all_voters(self):
        """Each has stored the same list, with the id that it has now."""
        self.watch_logs()
        states = {node.name: self.logs[node].state for node in self.voters()}
        ids = {name: state["id"] for name, state in states.items()}
        return len(ids) == VOTERS and all(
            dict(state["voters"]) == ids and not state["standbys"] for state in states.values()
        )

    def role(self, node):
        if node is self.coordinator:
            return "coordinator"
        return "voter" if node in self.voters() else "candidate"

    def wipe(self, node, role):
        """Its daemon has ended, in that role."""
        self.watch_logs()
        shutil.rmtree(node.state_dir)
        self.journal.write("wiped", node=node.name, role=role)

    def close(self):
        for log in self.logs.values():
            log.close()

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
