"""Stock parallel training under `main`, through kills. It must end bitwise as it does on plain Gloo."""

import ctypes
import gc
import os
import runpy
import signal
import sys
from pathlib import Path

import pytest
import regroup.torch
import torch
import torch.distributed as dist
from harness import sharded_jobs
from harness.cluster import HASTY, Cluster
from harness.example import EXAMPLES
from harness.processes import wait_until
from harness.sharded_jobs import KINDS, Faults, deaths_in
from members import Member, PythonJob, die, hold, note, own_id
from torch.distributed.checkpoint.format_utils import dcp_to_torch_save
from torch.optim.optimizer import register_optimizer_step_pre_hook

SIZE, STEPS = 4, 12
IS_SOAK = "REGROUP_TEST_SOAK" in os.environ  # as in `deploy/bootstrap soak sharded`

EVERY_KILL = [
    (None, "start-up", [1]),
    (2, "forward", [0]),
    (None, "sync", [0]),  # the replacement, once it has both of its copies
    (4, "backward", [3]),
    (None, "load", [2]),  # a survivor, as it resumes
    (6, "optimizer", [2]),
    (8, "copy", [1]),
    (10, "top", [0, 2]),
    (STEPS, "end", [0]),
]


def train(kind, folder, plan, steps=STEPS):
    return sharded_jobs.train(kind, steps, Faults(folder, plan), note)


def train_plainly(kind, store):
    return sharded_jobs.train_plainly(kind, STEPS, store, own_id(), SIZE)


def plain_results(lab, daemon, kind):
    return dict(PythonJob(lab, daemon, SIZE, train_plainly, kind, lab.folder / "store").results())


def finish_with_replacements(job, start=None):
    """Replaces each member that is killed, as `regroup run` does. Gives those that have ended well."""
    replaced = set()

    def all_have_ended():
        for member in list(job.all):
            code = member.process.exitcode
            assert code in (None, 0, -signal.SIGKILL), member.log()
            if code == -signal.SIGKILL and member not in replaced:
                replaced.add(member)
                job.all.append((start or job.start)(REGROUP_NEWCOMER=1))
        return all(member.process.exitcode is not None for member in job.all)

    while True:  # each wait has its own patience
        count = len(job.all)
        if wait_until(lambda: all_have_ended() or len(job.all) > count, "it goes on") and all_have_ended():  # noqa: B023
            return [member for member in job.all if member not in replaced]


# A compiled function compiles again in each call, for seconds. test_stock_models.py takes one through kills.
@pytest.mark.parametrize("kind", [kind for kind in KINDS if IS_SOAK or kind != "compiled"])
def test_it_ends_as_plain_gloo_does_through_kills_at_every_point(lab, daemon, kind):
    plan = EVERY_KILL if IS_SOAK or kind in ("ddp", "fsdp2") else EVERY_KILL[1:5]
    job = PythonJob(lab, daemon, SIZE, train, kind, lab.folder, plan)
    survivors = finish_with_replacements(job)
    assert dict(member.result() for member in survivors) == plain_results(lab, daemon, kind)
    assert [rule for _, rule in job.exclusions()] == ["died"] * deaths_in(plan)

    # A failure repeats the step in flight, and at most one before it.
    resumed = {step for member in job.all for step in member.notes("resumed")}
    for step, _, _ in plan:
        assert step is None or resumed & {step - 1, step}, resumed
    (end,) = daemon.events("ended")
    assert end["step"] == STEPS


def test_the_loss_of_a_rank_and_its_buddy_is_reported_at_once(lab, daemon):
    job = PythonJob(lab, daemon, SIZE, train, "fsdp2", lab.folder, [(3, "top", [1, 2])])
    for member in job.but(1, 2):
        assert member.wait() == 1
        assert "Failed" in member.log() and "state of rank" in member.log(), member.log()


# Another size.


def train_and_note_state(kind, folder, plan, holds_at):
    def watch(script, step):
        note("state", step, script.size, script.digest(whole=True))
        if (step, script.size) in holds_at:
            hold(f"step {step}")

    return sharded_jobs.train(kind, STEPS, Faults(folder, plan), note, watch=watch)


def check_state_across_changes(job, sizes):
    """The step after each change is a repeated one, so its whole state was noted at both sizes."""
    digests = {}
    for member in job.all:
        for step, size, digest in member.notes("state"):
            digests.setdefault(step, {}).setdefault(size, set()).add(digest)
    changes = []
    for step in sorted(digests):
        if len(digests[step]) > 1 and len(set.union(*digests[step].values())) == 1:
            changes.append(set(digests[step]))
    assert changes == [set(pair) for pair in zip(sizes, sizes[1:], strict=False)], digests


@pytest.mark.parametrize("kind", ["fsdp2", "ddp"])
def test_it_goes_from_four_ranks_to_three_and_back_with_the_same_state(lab, daemon, kind):
    plan = [(3, "backward", [1])]
    job = PythonJob(
        lab, daemon, SIZE, train_and_note_state, kind, lab.folder, plan, [(7, 3)], REGROUP_MIN_SIZE=3
    )
    job.admit_at("step 7", holders=job.but(1))
    assert sorted(rank for rank, _ in job.results(but=[1])) == [0, 1, 2, 3]
    check_state_across_changes(job, [4, 3, 4])


def test_a_second_member_dies_while_the_state_is_resharded(lab, daemon):
    plan = [(3, "backward", [1]), (None, "load", [0])]
    job = PythonJob(
        lab, daemon, SIZE, train_and_note_state, "fsdp2", lab.folder, plan, [], REGROUP_MIN_SIZE=2
    )
    assert sorted(rank for rank, _ in job.results(but=[0, 1])) == [0, 1]
    check_state_across_changes(job, [4, 2])


@pytest.mark.parametrize("kind", ["hsdp", "fsdp2+tp"])
def test_a_mesh_of_two_dimensions_goes_on_with_fewer_units(lab, daemon, kind):
    plan = [(3, "backward", [1])]
    settings = {"REGROUP_MIN_SIZE": 2, "REGROUP_UNIT": 2}
    job = PythonJob(lab, daemon, SIZE, train_and_note_state, kind, lab.folder, plan, [], **settings)
    assert sorted(rank for rank, _ in job.results(but=[0, 1])) == [0, 1]
    check_state_across_changes(job, [4, 2])


@pytest.mark.parametrize(
    ("kind", "named"), [("zero1", "the ZeroRedundancyOptimizer"), ("1f1b", "the Sequential")]
)
def test_state_that_cannot_be_resharded_is_refused_at_the_start(lab, daemon, kind, named):
    job = PythonJob(lab, daemon, SIZE, train, kind, lab.folder, [], REGROUP_MIN_SIZE=2)
    for member in job.all:
        assert member.wait() == 1
        assert f"{named}, which has no rule for resharding" in member.log(), member.log()


# Nodes.


def on_node(host, function, *arguments):
    host.enter()
    return function(*arguments)


class NodesJob(PythonJob):
    """Two members on each of the first two nodes."""

    def __init__(self, cluster, function, *arguments, **env):
        self.lab, self.cluster, self.daemon = cluster.lab, cluster, cluster.witness.daemon
        self.function, self.arguments = function, arguments
        self.env = {"REGROUP_NAME": "job", **env}
        self.all = []
        for member in range(SIZE):
            self.start_on(cluster.nodes[member // 2], REGROUP_SIZE=SIZE, REGROUP_MEMBER=member)

    def start_on(self, node, **env):
        env = {**self.env, "REGROUP_SOCKET": node.socket, **env}
        self.all.append(Member(self.lab, env, on_node, (node.host, self.function, *self.arguments)))

    def add_spares(self, *nodes):
        for node in nodes:
            self.start_on(node, REGROUP_NEWCOMER=1)
            self.start_on(node, REGROUP_NEWCOMER=1)

    def wait_at(self, gate):
        for member in self.all[:SIZE]:
            member.wait_for("held", gate)


def train_with_a_hold(kind, folder):
    def watch(script, step):
        if step == 5:
            hold("step 5")

    return sharded_jobs.train(kind, STEPS, Faults(folder, []), note, watch=watch)


@pytest.mark.parametrize("kind", KINDS if IS_SOAK else ["fsdp2+tp"])
def test_a_whole_node_is_lost_and_spares_elsewhere_take_over(lab, daemon, kind):
    cluster = Cluster(lab, HASTY, voters=3, plain=0)
    job = NodesJob(cluster, train_with_a_hold, kind, lab.folder)
    job.add_spares(cluster.nodes[2])
    job.wait_at("step 5")
    cluster.network.unplug(cluster.nodes[0].host)
    cluster.nodes[0].kill_daemon()
    for member in job.all[:2]:
        member.send(signal.SIGKILL)
    job.open("step 5")
    assert dict(job.results(but=[0, 1])) == plain_results(lab, daemon, kind)


@pytest.mark.parametrize("min_size", [SIZE, 2])
def test_draining_a_node_and_then_its_buddys_loses_nothing(lab, daemon, min_size):
    cluster = Cluster(lab, HASTY, voters=3, plain=1)
    job = NodesJob(cluster, train_with_a_hold, "fsdp2", lab.folder, REGROUP_MIN_SIZE=min_size)
    job.add_spares(*cluster.nodes[2:])
    job.wait_at("step 5")
    wait_until(lambda: len(job.daemon.groups()["job"]["spares"]) == SIZE, "the spares wait")
    for node in cluster.nodes[:2]:
        done = node.daemon.cli("drain", node.name)
        assert done.returncode == 0, done.stderr
    job.open("step 5")
    results = dict(job.results(but=range(SIZE)))
    if min_size == SIZE:
        assert results == plain_results(lab, daemon, "fsdp2")
    # Otherwise it may take steps with fewer ranks while the spares get ready, and so end with other weights.
    assert all(step >= 5 for spare in job.all[SIZE:] for step in spare.notes("resumed"))
    assert [member.wait() for member in job.all[:SIZE]] == [0] * SIZE
    assert [event["rule"] for event in cluster.events("removed")] == ["drained"] * SIZE


# Resources.

# Bounded caches grow by some megabytes in a job's first few dozen steps, with or without failures. So only
# the soak can judge the memory.
WARM_UP, RECOVERIES = (50, 50) if IS_SOAK else (4, 6)


def heap_bytes_in_use():
    class Totals(ctypes.Structure):
        _fields_ = [("sizes", ctypes.c_size_t * 10)]

    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Totals
    sizes = mallinfo2().sizes
    return sizes[4] + sizes[7]  # in mappings of their own, and in the arenas


def resources():
    # With or without failures, each step of Adam on DTensors adds its scalars to this cache of PyTorch's.
    torch._subclasses.FakeTensorMode.cache_clear()
    gc.collect()
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "megabytes": pages * os.sysconf("SC_PAGE_SIZE") / 2**20,
        "heap megabytes": heap_bytes_in_use() / 2**20,
        "threads": len(os.listdir("/proc/self/task")),
        "descriptors": len(os.listdir("/proc/self/fd")),
        "objects": len(gc.get_objects()),
    }


def train_through_many_recoveries(folder):
    def watch(script, step):
        if step % 2 == 0 and script.rank == 0:
            note("resources", step // 2, resources())

    count = WARM_UP + RECOVERIES
    plan = [(2 * index + 1, "backward", [1 + index % 3]) for index in range(count)]
    return sharded_jobs.train("hsdp", 2 * count + 1, Faults(folder, plan), note, watch=watch)


def test_memory_threads_and_descriptors_stay_flat_over_many_recoveries(lab, daemon):
    job = PythonJob(lab, daemon, SIZE, train_through_many_recoveries, lab.folder)
    finish_with_replacements(job)
    assert len(job.exclusions()) == WARM_UP + RECOVERIES
    after = job[0].notes("resources")
    # The least of several, since an old group's threads may take a moment to end.
    early = [each for count, each in after if WARM_UP - 2 <= count <= WARM_UP]
    late = [each for count, each in after if count >= WARM_UP + RECOVERIES - 2]
    growth = {name: min(each[name] for each in late) - min(each[name] for each in early) for name in early[0]}
    print(growth)
    assert growth["threads"] <= 0 and growth["descriptors"] <= 0 and growth["objects"] < 500, growth
    if IS_SOAK:
        assert growth["heap megabytes"] < 2 and growth["megabytes"] < 4, growth


def note_host_memory(kind):
    def mapped_megabytes():
        """The copies' mappings are the only ones that a fork leaves out."""
        sizes = 0
        for mapping in Path("/proc/self/smaps").read_text().split("\nSize:")[1:]:
            if " dc" in mapping.partition("VmFlags:")[2].partition("\n")[0]:
                sizes += int(mapping.split()[0])
        return sizes / 1024

    @regroup.torch.main("gloo")
    def function():
        model = torch.nn.Sequential(*(torch.nn.Linear(1024, size) for size in (1024, 1024, 100)))
        if kind == "ddp":
            model = torch.nn.parallel.DistributedDataParallel(model)
        else:
            mesh = dist.device_mesh.init_device_mesh("cpu", (2, 2), mesh_dim_names=("replicate", "shard"))
            sharded_jobs.fully_shard(model, mesh=mesh)
        optimizer = torch.optim.AdamW(model.parameters())
        peak = 0
        for _ in regroup.torch.Steps(model, optimizer).until(6):
            model(torch.randn(2, 1024)).sum().backward()
            optimizer.step()
            peak = max(peak, mapped_megabytes())
            optimizer.zero_grad()
        return peak, 3 * sum(parameter.nbytes for parameter in model.parameters()) / 2**20

    return function()


@pytest.mark.parametrize("kind", ["ddp", "hsdp"])
def test_a_member_holds_four_times_its_share_of_replicated_state(lab, daemon, kind):
    for peak, state in PythonJob(lab, daemon, SIZE, note_host_memory, kind).results():
        assert peak == pytest.approx(4 * state / SIZE, rel=0.01)


# The example.


def run_example(folder, fatal_step):
    def die_once(*_):
        if own_id() == 1 and regroup.torch.get_group().steps == fatal_step:
            die()

    register_optimizer_step_pre_hook(die_once)
    sys.argv = ["train_llama.py", "--steps", "10", "--layers", "1", "--save", str(folder)]
    runpy.run_path(EXAMPLES / "train_llama.py")


def test_the_llama_example_saves_the_same_model_through_a_kill(lab, daemon):
    def saved_by(name, fatal_step):
        job = PythonJob(lab, daemon, SIZE, run_example, lab.folder / name, fatal_step, REGROUP_NAME=name)
        finish_with_replacements(job)
        assert "step 9: loss 4." in job[0].log()
        dcp_to_torch_save(lab.folder / name, lab.folder / f"{name}.pt")
        return torch.load(lab.folder / f"{name}.pt")

    torch.testing.assert_close(saved_by("killed", 5), saved_by("calm", None), rtol=0, atol=0)
    assert len(daemon.events("excluded")) == 1
