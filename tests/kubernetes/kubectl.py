"""The cluster that in-cluster has booted, and a job's pods in it."""

import json
import subprocess
import time

from harness.processes import PATIENCE, wait_until

SOCKET = "--socket /tmp/regroup-*/run/socket"


def attempt(*words, document=None):
    text = json.dumps(document) if document else ""
    return subprocess.run(list(map(str, words)), input=text, capture_output=True, text=True, timeout=PATIENCE)


def call(*words, document=None):
    done = attempt(*words, document=document)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def get(*words):
    return json.loads(call("kubectl", "get", "--output=json", *words))


def create(*documents):
    for document in documents:
        call("kubectl", "create", "--filename=-", document=document)


def poll(condition, what):
    """More slowly than wait_until, since each try starts a kubectl."""
    return wait_until(lambda: condition() or time.sleep(0.5), what)


def name_of(pod):
    return pod["metadata"]["name"]


def log_of(pod):
    return call("kubectl", "logs", name_of(pod))


def evict(pod):
    """As `kubectl drain` does. False if the disruption budget forbids it."""
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name_of(pod)}}
    path = f"/api/v1/namespaces/default/pods/{name_of(pod)}/eviction"
    done = attempt("kubectl", "create", "--raw", path, "--filename=-", document=eviction)
    assert done.returncode == 0 or "disruption budget" in done.stderr, done.stderr
    return done.returncode == 0


def delete(pod):
    call("kubectl", "delete", "pod", name_of(pod), "--wait=false")


def kill_container(pod):
    container = pod["status"]["containerStatuses"][0]["containerID"].removeprefix("containerd://")
    call("ctr", "--namespace=k8s.io", "tasks", "kill", "--all", "--signal=KILL", container)


class Job:
    def __init__(self, name):
        self.name = name

    def pods(self, index=None, phase=None):
        selector = f"batch.kubernetes.io/job-name={self.name}"
        if index is not None:
            selector += f",batch.kubernetes.io/job-completion-index={index}"
        pods = get("pods", "--selector", selector)["items"]
        return [pod for pod in pods if phase in (None, pod["status"]["phase"])]

    def pod(self, index, phase="Running"):
        return poll(lambda: self.pods(index, phase), f"pod {index} is {phase}")[0]

    def ask(self, command, index=0):
        """The records of a `regroup` command in that pod. Empty while its daemon cannot answer."""
        line = f"regroup {command} --json {SOCKET}"
        done = attempt("kubectl", "exec", name_of(self.pod(index)), "--", "sh", "-c", line)
        return [json.loads(line) for line in done.stdout.splitlines()] if done.returncode == 0 else []

    def await_steps(self, size, epoch=0, index=0):
        """Until the group commits steps with that size in a later epoch. Returns that epoch."""
        steps = set()

        def epoch_with_steps():
            for status in self.ask("status", index):
                for group in status["groups"]:
                    if group["epoch"] > epoch and len(group["members"]) == size and group["step"] > 0:
                        steps.add((group["epoch"], group["step"]))
                        return sum(each == group["epoch"] for each, _ in steps) > 1 and group["epoch"]
            return None

        return poll(epoch_with_steps, f"{self.name} takes steps with {size} members after epoch {epoch}")

    def ending(self):
        conditions = get("job", self.name)["status"].get("conditions", [])
        return next((each["type"] for each in conditions if each["type"] in ("Complete", "Failed")), None)

    def await_ending(self):
        return poll(self.ending, f"{self.name} has ended")
