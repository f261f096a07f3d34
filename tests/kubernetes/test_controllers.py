"""Indexed Jobs with the names and variables that JobSet, Kubeflow Trainer and PyTorchJob give their pods.

None of those controllers runs here.
"""

import json
import secrets

from harness.processes import ROOT
from kubectl import Job, call, create, delete, kill_container

INDEX = {"fieldRef": {"fieldPath": "metadata.annotations['batch.kubernetes.io/job-completion-index']"}}


def runtimes_job():
    path = ROOT / "deploy/kubernetes/trainer-runtime.yaml"
    runtime = json.loads(call("kubectl", "patch", "--local", "-f", path, "--type=merge", "-p={}", "-ojson"))
    (replicated,) = runtime["spec"]["template"]["spec"]["replicatedJobs"]
    return replicated["template"]["spec"]


def start(name, pods, training, variables, owner=None, command=None):
    """A Job as the runtime has it. Its owner is the JobSet, whose name is the subdomain."""
    spec = {**runtimes_job(), "completionMode": "Indexed", "completions": pods, "parallelism": pods}
    pod = spec["template"]["spec"]
    (container,) = pod["containers"]
    container.update(image="local/job:1", args=["sh", "-c", f"exec {training.script}"])
    if command:
        container["command"] = command
        container["env"] = [each for each in container["env"] if each["name"] != "PET_RDZV_ID"]
    for variable, value in variables.items():
        container["env"].append({"name": variable, "valueFrom" if value is INDEX else "value": value})
    container["volumeMounts"].append(training.mount)
    pod["volumes"].append(training.volume)
    if owner:
        pod["subdomain"] = owner
        spec["template"]["metadata"] = {"labels": {"jobset.sigs.k8s.io/jobset-name": owner}}
    create({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
    return Job(name)


def serve(name, selector):
    spec = {"clusterIP": "None", "publishNotReadyAddresses": True, "selector": selector}
    create({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec})


def setup_module():
    call("kubectl", "create", "secret", "generic", "regroup-key", f"--from-literal=key={secrets.token_hex()}")


def finish(training, members, *jobs):
    training.finish()
    assert [job.await_ending() for job in jobs] == ["Complete"] * len(jobs)
    training.assert_trained_once(members)


def test_a_trainjob_with_the_runtime(training):
    serve("tune", {"jobset.sigs.k8s.io/jobset-name": "tune"})
    variables = {
        "PET_NNODES": "3",
        "PET_NPROC_PER_NODE": "1",
        "PET_NODE_RANK": INDEX,
        "PET_MASTER_ADDR": "tune-node-0-0.tune",
        "PET_MASTER_PORT": "29500",
    }
    job = start("tune-node-0", 3, training, variables, owner="tune")
    epoch = job.await_steps(3)
    kill_container(job.pod(0))
    job.await_steps(3, epoch, index=1)
    finish(training, 3, job)


def test_a_jobset_of_two_jobs(training):
    serve("set", {"jobset.sigs.k8s.io/jobset-name": "set"})
    command = ["regroup", "run", "--nnodes=4", "--master-addr=set-workers-0-0.set"]
    first, second = (start(f"set-workers-{i}", 2, training, {}, "set", command) for i in range(2))
    epoch = first.await_steps(4)
    delete(second.pod(0))
    first.await_steps(4, epoch)
    finish(training, 4, first, second)


def test_a_pytorchjob(training):
    variables = {"WORLD_SIZE": "3", "PET_NNODES": "3", "PET_NPROC_PER_NODE": "1"}
    for prefix in ("", "PET_"):
        variables.update({f"{prefix}MASTER_ADDR": "old-master-0", f"{prefix}MASTER_PORT": "23456"})
    jobs = []
    for name, pods, first_rank in ("old-master", 1, 0), ("old-worker", 2, 1):
        for index in range(pods):
            selector = {"job-name": name, "batch.kubernetes.io/job-completion-index": str(index)}
            serve(f"{name}-{index}", selector)
        script = f"export RANK=`expr $JOB_COMPLETION_INDEX + {first_rank}`; unset JOB_COMPLETION_INDEX; "
        script += 'PET_NODE_RANK=$RANK exec regroup run "$@"'
        jobs.append(start(name, pods, training, variables, command=["sh", "-c", script, "sh"]))
    master, workers = jobs
    epoch = master.await_steps(3)
    delete(workers.pod(1))
    master.await_steps(3, epoch)
    finish(training, 3, *jobs)
