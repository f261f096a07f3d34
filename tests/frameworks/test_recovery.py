"""Each framework ends as its stock script does with no failure: in its state, its logs and its files."""

import csv
import itertools
import os
import shutil

import accelerate_job
import lightning_job
import pytest
import trainer_job
from jobs import STALL_SECONDS, Setup, assert_logged_once, files_in, run, run_stock

JOBS = {"trainer": trainer_job.train, "accelerate": accelerate_job.train, "lightning": lightning_job.train}
each_framework = pytest.mark.parametrize("framework", JOBS)

# An epoch has five steps, or four in a stream. The failures repeat its first, its middle and its last.
EVERY_FAULT = (
    ("backward", 0, 1),
    ("backward", 2, 0),
    ("evaluation", 3, 2),
    ("saving", 6, 0),
    ("backward", 7, 1),
    ("evaluation", 8, 0),
    ("saving", 9, 2),
    ("end", 0, 0),
)
SOME_FAULTS = (("backward", 4, 0), ("saving", 6, 1), ("backward", 9, 2))

CASES = [("random", EVERY_FAULT), ("fsdp", SOME_FAULTS), ("lora bf16 stream", SOME_FAULTS)]
if os.environ.get("REGROUP_TEST_SOAK"):
    more = ["fsdp", "fsdp bf16", "lora", "stream random", "workers", "workers persistent", "stream workers"]
    CASES += [(features, EVERY_FAULT) for features in more]


def rows_of(folder):
    with open(folder / "csv/lightning_logs/version_0/metrics.csv", newline="") as file:
        rows = [frozenset(item for item in row.items() if item[1]) for row in csv.DictReader(file)]
    return list(dict.fromkeys(rows))


def compare_with_stock(lab, daemon, framework, features, faults, **options):
    setup = Setup(lab.folder / "job", features, faults, options=options)
    stock, expected = run_stock(lab, daemon, JOBS[framework], setup)
    assert run(lab, daemon, JOBS[framework], setup) == expected
    assert len(daemon.events("excluded")) == len(faults)
    assert files_in(setup.folder) == files_in(stock.folder)
    assert_logged_once(setup.folder, stock.folder, sum(rank == 0 for *_, rank in faults))
    if framework == "lightning":
        assert rows_of(setup.folder) == rows_of(stock.folder)
    return expected


@each_framework
@pytest.mark.parametrize(
    ("features", "faults"), CASES, ids=[f"{name}, {len(faults)} kills" for name, faults in CASES]
)
def test_it_ends_as_the_stock_script_does(lab, daemon, framework, features, faults):
    compare_with_stock(lab, daemon, framework, features, faults)


@each_framework
def test_with_rare_copies_as_on_a_gpu_it_goes_back_to_its_latest_save_at_most(lab, daemon, framework):
    faults = (("backward", 8, 0), ("saving", 12, 0))
    compare_with_stock(lab, daemon, framework, "random", faults, copy_every=1000)
    steps = [int(line) for line in Setup(lab.folder / "job").backward_passes.read_text().split()]
    resumes = [later for earlier, later in itertools.pairwise(steps) if later < earlier]
    assert resumes[0] == 6 and min(resumes[1:]) >= 9


@pytest.mark.parametrize("framework", ["accelerate", "lightning"])
@pytest.mark.parametrize("data", ["stream", "indexed"])
def test_a_loader_with_a_position_of_its_own_resumes_there(lab, daemon, framework, data):
    compare_with_stock(lab, daemon, framework, f"{data} stateful random", (*SOME_FAULTS, ("backward", 11, 0)))


@pytest.mark.parametrize("framework", ["trainer", "lightning"])
def test_early_stopping_keeps_its_count(lab, daemon, framework):
    compare_with_stock(lab, daemon, framework, "impatient", (("backward", 5, 1),))
    assert daemon.events("ended")[0]["step"] < 13


OWN_CHECKPOINTS = {
    "trainer": "out/checkpoint-6",
    "accelerate": "out/checkpoints/checkpoint_1",
    "lightning": "out/lightning_logs/version_0/checkpoints/epoch=1-step=6.ckpt",
}


@each_framework
def test_its_own_checkpoint_resumes(lab, daemon, framework):
    """Lightning starts the epoch's data again, so there the measure is that resume with no failure."""
    job = JOBS[framework]
    first, expected = run_stock(lab, daemon, job, Setup(lab.folder, "keeps"), "first")
    checkpoint = str(first.folder / OWN_CHECKPOINTS[framework])
    setup = Setup(
        lab.folder / "job", "keeps", (("backward", 0, 1), ("backward", 10, 0)), resumes_from=checkpoint
    )
    if framework == "lightning":
        unbroken = Setup(lab.folder / "unbroken", "keeps", resumes_from=checkpoint)
        expected = run(lab, daemon, job, unbroken, REGROUP_NAME="unbroken")
    states = [each["state"] for each in run(lab, daemon, job, setup)]
    assert states == [each["state"] for each in expected]


def test_a_checkpoint_that_trainer_never_finished_gives_way_to_the_one_before(lab, daemon):
    first, expected = run_stock(lab, daemon, trainer_job.train, Setup(lab.folder, "keeps"))
    setup = Setup(lab.folder / "job", "keeps", resumes_from=True)
    shutil.copytree(first.folder / "out/checkpoint-6", setup.folder / "out/checkpoint-6")
    (setup.folder / "out/checkpoint-9").mkdir()
    (setup.folder / "out/checkpoint-9/.unfinished").touch()
    assert run(lab, daemon, trainer_job.train, setup)[0]["state"] == expected[0]["state"]
    assert daemon.events("ended")[0]["step"] >= 12


@each_framework
def test_a_long_evaluation_or_save_is_no_hang(lab, daemon, framework):
    setup = Setup(lab.folder / "job", "slow", (("evaluation", 1, 0), ("saving", 1, 0)))
    run(lab, daemon, JOBS[framework], setup, REGROUP_STALL_TIMEOUT=f"{STALL_SECONDS}s")
    assert daemon.events("excluded") == []
