"""What outlasts the job's processes: regroup's own checkpoints, and the trackers' runs."""

import functools
import os
import signal
import sys

import lightning_job
import pytest
import torch
import torch.distributed as dist
import trainer_job
from harness.processes import wait_until
from jobs import SIZE, Setup, run, run_stock, start, tensorboard_runs
from members import hold
from regroup.lightning import termination
from regroup.torch.restart.calls import Call
from test_recovery import JOBS, each_framework


class Held(Setup):
    def fail(self, where):
        hold("go")


def start_and_hold(lab, daemon, job, setup, step):
    members = start(lab, daemon, job, Held(**vars(setup) | {"faults": (("backward", step, 0),)}))
    members[0].wait_for("held")
    return members


@each_framework
def test_after_sigterm_a_job_resumes_exactly_from_regroups_checkpoint(lab, daemon, framework):
    job = JOBS[framework]
    setup = Setup(lab.folder / "job", "random", options={"checkpoint_dir": "saved"})
    _, expected = run_stock(lab, daemon, job, setup)
    members = start_and_hold(lab, daemon, job, setup, step=7)
    for member in members.all:
        member.send(signal.SIGTERM)
    members.open("go")
    assert [member.wait() for member in members.all] == [-signal.SIGTERM] * SIZE
    (setup.folder / "fault-0").unlink()

    if framework == "trainer":  # a later one of its own, which lacks a part of the state
        setup.resumes_from = str(lab.folder / "stock/out/checkpoint-13")
    assert run(lab, daemon, job, setup, REGROUP_NAME="again") == expected
    (logged,) = tensorboard_runs(setup.folder)
    first_steps = [points[0][0] for points in logged.values()]
    assert min(first_steps) <= 2 and all(
        points.count(points[0]) == 1 for points in logged.values() if points[0][0] < 6
    )


def train_with_a_slow_rank(outlasts_group, setup):
    """Rank 2 is still in the sum that stops the job when the first of the others has gone, or both have."""
    all_reduce = dist.all_reduce

    def all_reduce_slowly(tensor, *arguments, **keywords):
        result = all_reduce(tensor, *arguments, **keywords)
        if sys._getframe(1).f_globals is vars(termination) and dist.get_rank() == 2 and int(tensor) == SIZE:
            wait_until(lambda: Call.current().is_over, "another rank has gone")
            if outlasts_group:
                wait_until(lambda: not Call.current().is_over, "the group has failed, and this raises")
            all_reduce(tensor)
        return result

    dist.all_reduce = all_reduce_slowly
    return lightning_job.train(setup)


@pytest.mark.parametrize("outlasts_group", [False, True])
def test_lightning_stops_on_all_ranks_at_one_batch_after_sigterm(lab, daemon, outlasts_group):
    setup = Setup(lab.folder / "job")
    members = start_and_hold(
        lab, daemon, functools.partial(train_with_a_slow_rank, outlasts_group), setup, step=2
    )
    for member in members.all:
        member.send(signal.SIGTERM)
    members.open("go")
    assert [member.wait() for member in members.all] == [128 + signal.SIGTERM] * SIZE
    hooks = [path.name.split("-") for path in setup.folder.glob("exception-*")]
    assert len(hooks) == SIZE and len({step for *_, step in hooks}) == 1


def train_on_another_base(setup):
    make_trainer = trainer_job.make_trainer

    def make_other_trainer(setup):
        trainer = make_trainer(setup)
        with torch.no_grad():
            trainer.model.get_input_embeddings().weight += (setup.folder / "fault-0").exists()
        return trainer

    trainer_job.make_trainer = make_other_trainer
    return trainer_job.train(setup)


def test_adapters_are_not_put_onto_another_base(lab, daemon):
    members = start(lab, daemon, train_on_another_base, Setup(lab.folder, "lora", (("backward", 3, 1),)))
    members[1].wait()
    members.start(REGROUP_NEWCOMER=1)
    assert members[0].wait() == 1
    assert "the frozen weights under the adapters are not those" in daemon.events("failed")[0]["detail"]


if os.environ.get("REGROUP_TEST_SOAK"):

    @each_framework
    def test_wandb_and_mlflow_see_one_run(lab, daemon, framework):
        from mlflow import MlflowClient

        store = f"sqlite:///{lab.folder}/mlflow.db"
        client = MlflowClient(store)
        env = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "MLFLOW_TRACKING_URI": store}
        env["MLFLOW_DISABLE_TELEMETRY"] = "true"
        setup = Setup(lab.folder / "job", "trackers", (("backward", 4, 1), ("backward", 8, 0)))
        run(lab, daemon, JOBS[framework], setup, **env)

        folders = list(setup.folder.rglob("offline-run-*"))
        assert len(folders) >= 2 and len({each.name.rpartition("-")[2] for each in folders}) == 1
        (only,) = client.search_runs([each.experiment_id for each in client.search_experiments()])
        name = "loss_step" if framework == "lightning" else "loss"
        steps = [point.step for point in client.get_metric_history(only.info.run_id, name)]
        assert only.info.status == "FINISHED" and len(steps) == len(set(steps)) >= 6
