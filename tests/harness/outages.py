"""Jobs that meet one fault after a few steps, to compare the reported lost time with the members' records."""

import signal
import time

from harness.cluster import Cluster, ClusterJob
from harness.job import Job, Worker
from harness.processes import wait_until

STEPS_BEFORE, STEPS = 5, 8
VICTIM = 2


class Outage:
    """Attributes:
    timeout: In seconds, for a freeze, a hang and a lost node. It is also how late a replacement comes.
    stood_still_until: On the members' clock: a moment before which no further step can have committed.
    """

    def __init__(self, lab, timeout, step_ms, **options):
        self.lab = lab
        self.timeout = timeout
        self.options = {"WORKER_LEAD_US": step_ms * 1000, "REGROUP_STATELESS": 1, **options}
        self.job = None
        self.stood_still_until = None

    def start(self, job):
        """The victim stops after some steps, and the others wait for it in the next."""
        self.job = job
        job[VICTIM].send(f"run {STEPS_BEFORE}")
        job.send(f"run {STEPS}", but=[VICTIM])
        job[VICTIM].answer()
        wait_until(
            lambda: all(len(each.history()) == STEPS_BEFORE for each in job.all), "all have come so far"
        )
        self.stood_still_until = time.monotonic()
        job.forget(VICTIM)
        return job[VICTIM]

    def start_on_one_node(self, daemon=None, **options):
        return self.start(Job(self.lab, daemon or self.lab.daemon(), 3, **self.options, **options))

    def duration(self):
        return f"{round(self.timeout * 1000)}ms"

    def kill(self):
        self.start_on_one_node().kill()

    def freeze(self):
        victim = self.start_on_one_node(self.lab.daemon(silence_timeout=self.duration()))
        victim.popen.send_signal(signal.SIGSTOP)

    def hang(self):
        self.start_on_one_node(REGROUP_STALL_TIMEOUT=self.duration()).send("spin")

    def lose_node(self, role=-1):
        cluster = Cluster(self.lab, {"silence_timeout": self.duration()}, voters=3, plain=1)
        nodes = cluster.by_role()
        lost = nodes.pop(role)
        cluster.witness = nodes[0]
        self.start(ClusterJob(cluster, [*nodes[:2], lost], **self.options))
        self.job.power_off(lost)

    def lose_coordinator(self):
        self.lose_node(role=0)

    def replace(self):
        self.start_on_one_node(REGROUP_MIN_SIZE=3).kill()
        wait_until(self.job.exclusions, "the victim is excluded")
        time.sleep(self.timeout)  # as a process takes to start
        self.send_replacement()

    def send_replacement(self, steps=STEPS):
        self.stood_still_until = time.monotonic()
        options = {**self.options, "REGROUP_MEMBER": None, "REGROUP_NEWCOMER": 1}
        Worker(self.lab, self.job.daemon.socket, -1, None, **options).send("join", f"run {steps}")

    def finish(self):
        """Gives the event."""
        self.job.answers()
        (event,) = wait_until(lambda: self.job.daemon.events("lost_time"), "the lost time is known")
        return event

    def commit_times(self, step):
        return [each.history()[step]["at"] for each in self.job.alive]


FAULTS = {
    "kill": Outage.kill,
    "freeze": Outage.freeze,
    "hang": Outage.hang,
    "lost-node": Outage.lose_node,
    "lost-coordinator": Outage.lose_coordinator,
    "replacement": Outage.replace,
}
