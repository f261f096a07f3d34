"""Jobs that Helm has installed, on a real Kubernetes."""

import base64
import json
import re

import pytest
from harness.processes import ROOT
from kubectl import Job, attempt, call, create, delete, evict, get, kill_container, log_of, poll

CHART = ROOT / "deploy/kubernetes/chart"


def install(name, training, script=None, **more):
    values = {
        "image": "local/job:1",
        "command": ["sh", "-c", script or f"exec {training.script}"],
        "volumes": [training.volume],
        "volumeMounts": [training.mount],
        "podSecurityContext": {"runAsUser": 1000},
        **more,
    }
    call("helm", "upgrade", "--install", name, CHART, "--values=-", document=values)
    return Job(name)


def key_of(job):
    return base64.b64decode(get("secret", f"{job.name}-key")["data"]["key"]).decode()


def await_evicted(pod):
    poll(lambda: evict(pod), "the budget allows an eviction")


def test_a_job_survives_the_loss_of_each_pod_and_is_complete(training):
    job = install("faults", training, processesPerNode=2)
    epoch = job.await_steps(6)
    key = key_of(job)
    install("faults", training, processesPerNode=2)
    assert key_of(job) == key

    def evict_one_at_a_time(pod):
        poll(lambda: get("pdb", job.name)["status"]["disruptionsAllowed"], "all pods are ready")
        other = job.pod(2)
        assert evict(pod) and not evict(other)

    for fault, index in (kill_container, 1), (delete, 2), (evict_one_at_a_time, 1), (kill_container, 0):
        fault(job.pod(index))
        epoch = job.await_steps(6, epoch, index=(index + 1) % 3)
    await_evicted(job.pod(0))
    job.await_steps(6, epoch, index=1)

    events = job.ask("events")
    departures = [(each["kind"], each["rule"], each["node"]) for each in events if each.get("rule")]
    lost, drained = ("excluded", "node_lost"), ("removed", "drained")
    expected = [(lost, 1), (drained, 2), (drained, 1), (lost, 0), (drained, 0)]
    assert departures == [(*how, f"faults-{index}") for how, index in expected for _ in range(2)]
    training.finish()
    assert job.await_ending() == "Complete"
    training.assert_trained_once(6)


def make_claim(name, folder):
    spec = {"accessModes": ["ReadWriteMany"], "storageClassName": name}
    volume = {**spec, "capacity": {"storage": "1Mi"}, "hostPath": {"path": str(folder)}}
    claim = {**spec, "resources": {"requests": {"storage": "1Mi"}}}
    for kind, each in ("PersistentVolume", volume), ("PersistentVolumeClaim", claim):
        create({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": each})


def finish_with_a_replacement_pending(job, training):
    epoch = job.await_steps(3)
    call("kubectl", "cordon", "node")
    await_evicted(job.pod(0))
    job.await_steps(2, epoch, index=1)
    job.pod(0, "Pending")
    training.finish()


def test_a_job_is_complete_though_a_replacement_has_not_started(training):
    job = install("pending", training, minNodes=2)
    finish_with_a_replacement_pending(job, training)
    assert job.await_ending() == "Complete"
    training.assert_trained_once(2)


def test_a_replacement_that_starts_after_the_end_reads_the_outcome(training):
    make_claim("results", training.folder)
    job = install("late", training, minNodes=2, resultsClaim="results", runOptions=["--start-timeout=60s"])
    finish_with_a_replacement_pending(job, training)
    poll(lambda: len(job.pods(phase="Succeeded")) == 2, "the others have finished")
    call("kubectl", "uncordon", "node")
    assert job.await_ending() == "Complete"
    assert "the job has finished without this task" in log_of(job.pod(0, "Succeeded"))
    training.assert_trained_once(2)


def test_no_pod_succeeds_before_the_final_save_which_outlasts_an_eviction(training):
    save = "until [ -e /shared/may-save ]; do sleep 0.1; done; touch /shared/saved"
    job = install("saving", training, f"{training.script} && if [ $RANK = 0 ]; then {save}; fi")
    job.await_steps(3)
    saver = job.pod(0)
    training.finish()
    poll(lambda: len(training.results()) == 3, "all have trained")
    await_evicted(saver)
    poll(lambda: "got SIGTERM" in log_of(saver), "the eviction has begun")
    assert len(job.pods(phase="Running")) == 3
    (training.folder / "may-save").touch()
    assert job.await_ending() == "Complete" and (training.folder / "saved").exists()
    training.assert_trained_once(3)


def test_a_job_that_fails_is_not_started_again_by_kubernetes(training):
    job = install("failing", training, "echo $RANK >>/shared/output; exit 7", nodes=2)
    assert job.await_ending() == "Failed"
    assert get("job", job.name)["status"]["conditions"][0]["reason"] == "PodFailurePolicy"
    starts = (training.folder / "output").read_text().split()
    assert starts and len(starts) == len(set(starts))


def render(**values):
    return attempt("helm", "template", "job", CHART, "--values=-", document={"image": "x", **values})


def test_each_install_has_a_key_of_its_own():
    keys = {re.search(r"^  key: (.*)", render(command=["x"]).stdout, re.M)[1] for _ in range(2)}
    assert len(keys) == 2 and all(re.fullmatch(b"[0-9a-f]{64}", base64.b64decode(key)) for key in keys)


def test_arguments_stay_text():
    word = 'a: "b"\n- {{ c }} # d'
    assert json.dumps(word) in render(command=[word]).stdout


@pytest.mark.parametrize(
    ("values", "cause"),
    [
        ({}, "command"),
        ({"command": ["x"], "minNodes": 4}, "only 3 nodes"),
        ({"command": ["x"], "node": 4}, "node"),
    ],
)
def test_bad_values_are_refused(values, cause):
    done = render(**values)
    assert done.returncode != 0 and cause in done.stderr
