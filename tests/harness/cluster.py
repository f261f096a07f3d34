"""Real daemons, each in a network namespace of its own, and jobs across them."""

import json
import signal
import subprocess

from harness.job import Job, Worker
from harness.namespaces import INTERFACE, Network, SmallDisk
from harness.processes import BIN, Daemon, Process, clean_environment, wait_until

PORT = 7400
# For tests that wait for a node to be lost, and for those in which none may be.
HASTY = {"silence_timeout": "2s", "restart_grace": "2s"}
PATIENT = {"silence_timeout": "4s", "restart_grace": "50s"}


class Node:
    def __init__(self, cluster, name, host, listens):
        self.cluster = cluster
        self.name = name
        self.host = host
        self.listens = listens or bool(cluster.all_listen_at)
        self.address = f"{host.address}:{PORT}"
        self.socket = cluster.lab.folder / f"run/{name}.sock"  # so that its admin socket is in the lab too
        self.state_dir = cluster.lab.folder / f"{name}.state"
        self.daemon = None

    def use_small_disk(self):
        self.disk = SmallDisk(self.cluster.lab, self.state_dir)
        self.state_dir = self.disk.path / "state"

    def arguments(self):
        voters = ",".join(f"{node.name}={node.address}" for node in self.cluster.founders)
        listen = self.cluster.all_listen_at or self.address
        own = ["--listen", listen, "--state-dir", self.state_dir] if self.listens else []
        return ["--voters", voters, "--key-file", self.cluster.key, *own]

    def start(self):
        cluster, lab = self.cluster, self.cluster.lab
        log = lab.log_path(f"regroupd-{self.name}")
        identity = (cluster.program, self.socket, log, cluster.settings, self.name, self.arguments())
        self.daemon = lab.adopt(Daemon(*identity, preexec_fn=self.host.enter, cwd=lab.folder))

    def fail_to_start(self):
        """Returns what the daemon said."""
        lab = self.cluster.lab
        command = [BIN / "regroupd", "--socket", self.socket, "--node", self.name, *self.arguments()]
        log = lab.log_path(f"regroupd-{self.name}")
        daemon = lab.adopt(Process(command, log, clean_environment(), preexec_fn=self.host.enter))
        assert daemon.wait() == 1, daemon.log()
        return daemon.log()

    def start_newcomer(self):
        """A stateless worker, which has yet to be told to join."""
        lab = self.cluster.lab
        options = {"popen": {"preexec_fn": self.host.enter}, "REGROUP_MEMBER": None}
        return Worker(lab, self.socket, -1, None, REGROUP_NEWCOMER=1, REGROUP_STATELESS=1, **options)

    def kill_daemon(self):
        self.daemon.kill()

    def stop_daemon(self):
        assert self.daemon.stop() == 0, self.daemon.log()

    def wait_for_no_quorum(self):
        """Takes at least the 5 s for which a query looks for a coordinator."""
        wait_until(lambda: "quorum" in self.daemon.cli("nodes").stderr, f"{self.name} has no quorum")


class Cluster:
    def __init__(
        self, lab, settings, voters=3, plain=2, program="regroupd", small_disks=False, all_listen_at=None
    ):
        self.lab = lab
        self.settings = settings
        self.program = program
        self.all_listen_at = all_listen_at
        self.network = Network(lab, voters + plain)
        self.key = lab.folder / "key"
        subprocess.run([BIN / "regroup", "keygen", self.key], check=True, capture_output=True)
        self.nodes = [Node(self, f"n{i}", host, i < voters) for i, host in enumerate(self.network.hosts)]
        self.founders, self.plain = self.nodes[:voters], self.nodes[voters:]
        self.witness = self.nodes[-1]  # the node that answers the test's queries
        for node in self.nodes:
            if small_disks and node.listens:
                node.use_small_disk()
            node.start()
        self.wait_until_up(*self.nodes)

    def listing(self):
        """What `regroup nodes` says, by name. Empty without a coordinator."""
        done = self.witness.daemon.cli("nodes", "--json")
        return {} if done.returncode else {node["name"]: node for node in json.loads(done.stdout)["nodes"]}

    def names(self, key, value=True):
        return {name for name, node in self.listing().items() if node[key] == value}

    def wait_until_up(self, *nodes):
        names = {node.name for node in nodes}
        wait_until(lambda: names <= self.names("state", "up"), f"{sorted(names)} are up")

    def by_role(self):
        """The coordinator, then the other founders, then the plain nodes."""
        (coordinator,) = wait_until(lambda: self.names("coordinator"), "there is a coordinator")
        return sorted(self.nodes, key=lambda node: node.name != coordinator)

    def events(self, kind=None):
        return self.witness.daemon.events(kind)

    def arm_trap(self, moment):
        """The next regroupd_trapped to reach this moment freezes there."""
        (self.lab.folder / f"trap.{moment}").touch()

    def wait_for_trapped(self):
        def trapped():
            return next((node for node in self.founders if node.daemon.is_frozen()), None)

        return wait_until(trapped, "a daemon is in the trap")


class ClusterJob(Job):
    """Member m runs on nodes[m]."""

    def __init__(self, cluster, nodes, transport="tcp", **options):
        self.cluster = cluster
        self.nodes = nodes
        super().__init__(cluster.lab, cluster, len(nodes), transport, **options)

    def start_worker(self, lab, member, size, options):
        node = self.nodes[member]
        options = {"popen": {"preexec_fn": node.host.enter}, "NCCL_SOCKET_IFNAME": INTERFACE, **options}
        return Worker(lab, node.socket, member, size, self.transport, **options)

    def members_on(self, *nodes):
        return [member for member, node in enumerate(self.nodes) if node in nodes]

    def crash(self, node):
        """The node's processes die, and its kernel closes their sockets."""
        node.kill_daemon()
        self.kill(*self.members_on(node))

    def power_off(self, node):
        self.cluster.network.unplug(node.host)
        self.crash(node)

    def run_freely(self):
        self.send(f"run {1 << 40}")
        self.wait_for_progress()

    def wait_for_progress(self):
        """Until every member has committed two more steps, since one may have been decided already."""
        for worker in self.alive:
            goal = worker.history_path.read_bytes().count(b"\n") + 2
            wait_until(
                lambda w=worker, n=goal: w.has_output() or w.history_path.read_bytes().count(b"\n") >= n,
                f"member {worker.id} has gone on",
            )
            assert not worker.has_output(), f"member {worker.id} gave up: {worker.line()}"

    def finish_free_run(self):
        self.alive[0].popen.send_signal(signal.SIGUSR1)
        self.answers()
        self.end()
        return self.check_history()
