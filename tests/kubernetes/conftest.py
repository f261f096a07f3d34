import os
import re

import pytest
from harness.processes import BIN
from kubectl import attempt, call

STEPS = 3000


class Training:
    """A program for the pods, which trains slowly until finish, and a folder that they all have."""

    def __init__(self, folder, weights):
        self.folder = folder
        self.weights = weights
        self.script = f"train {STEPS} 200 >>/shared/output"
        self.volume = {"name": "shared", "hostPath": {"path": str(folder)}}
        self.mount = {"name": "shared", "mountPath": "/shared"}
        (folder / "output").touch()
        (folder / "output").chmod(0o666)
        folder.chmod(0o777)

    def finish(self):
        (self.folder / "finish").touch()

    def results(self):
        return re.findall(rf"step {STEPS}, weights (\w+)", (self.folder / "output").read_text())

    def assert_trained_once(self, members):
        assert self.results() == [self.weights] * members
        steps = list(map(int, re.findall(r"step (\d+) with", (self.folder / "output").read_text())))
        assert steps == sorted(steps) and steps[-1] == STEPS - 50


@pytest.fixture(scope="session")
def weights_with_no_failure():
    assert os.environ.get("KUBECONFIG") == os.environ["HOME"] + "/kubeconfig" and os.getppid() == 1, (
        "these tests delete all jobs, so they run only under `deploy/bootstrap kubernetes`"
    )
    output = call(BIN / "regroup", "run", "--private", "-n", 1, "--", BIN / "train_tcp", STEPS)
    return re.search(r"weights (\w+)", output)[1]


@pytest.fixture
def training(weights_with_no_failure, tmp_path):
    yield Training(tmp_path, weights_with_no_failure)
    # pytest shows these if the test has failed.
    print(call("kubectl", "get", "jobs,pods", "--output=wide"))
    for pod in call("kubectl", "get", "pods", "--output=name").split():
        print(f"== {pod}\n{attempt('kubectl', 'logs', pod).stdout}")
    call("kubectl", "uncordon", "node")
    call("kubectl", "delete", "jobs", "--all", "--cascade=foreground")
