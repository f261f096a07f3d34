"""Checkpoints of state that lives on the GPU."""

import signal

import pytest
from harness import transports
from test_torch_nccl import pytorch  # noqa: F401
from test_torch_sharded import digests_of
from torch_job import Job

pytestmark = [pytest.mark.gpu_suite]

SIZE = 2


@pytest.mark.parametrize("loop", ["Steps", "Batches"])
def test_a_job_that_is_terminated_resumes_and_ends_as_with_no_failure(lab, loop):
    transport = "p2p" if transports.can_run("p2p", SIZE) else "socket"
    daemon = lab.daemon(silence_timeout="20s")

    def run(name, folder, terminated_at=None):
        mode = {"loop": loop, "folder": str(lab.folder / folder), "terminated_at": terminated_at}
        env = {"REGROUP_MIN_SIZE": SIZE, "REGROUP_NAME": name}
        job = Job(lab, daemon, transport, "train_with_checkpoints", size=SIZE, env=env, mode=mode)
        for member in job.all:
            assert member.wait() == (0 if terminated_at is None else -signal.SIGTERM), member.log()
        return job.all

    run("terminated", "out", terminated_at=7)
    resumed = run("resumed", "out")
    assert resumed[0].history("began")[0]["began"] == 8
    assert digests_of(resumed) == digests_of(run("unbroken", "other")) != {}
