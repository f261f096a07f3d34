"""What the tests of recovery on NCCL do to a Job, and ask of it."""

from harness import transports

# A rebuild timeout that tests wait out. It leaves room for an init, which is far slower on a GPU.
SHORT_TIMEOUT = "30s" if transports.GPUS else "4s"


def rebuild_methods(daemon):
    """The method of each rebuild so far: init, shrink or grow."""
    return [event["method"] for event in daemon.events("rebuilding")]


def aborts_ended(worker):
    """How many of its communicators NCCL has freed."""
    return worker.nccl_log().count("Abort COMPLETE")


def interrupt_by_killing(job, victim):
    job.wait_in_collective_for(victim)
    job.kill(victim)
    job.expect_interruption()


def capture(job):
    """One step, in which every member captures its allreduce into a graph and launches it."""
    job.do("begin")
    job.do("capture")
    job.do("reduce")
    job.do("commit")
