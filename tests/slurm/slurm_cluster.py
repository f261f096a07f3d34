"""Debian's Slurm on hosts that are namespaces. Each has its own name, /run and processes, and sees the
unpacked packages in its /usr. All share the test's folder."""

import contextlib
import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

from harness.namespaces import Network
from harness.processes import BIN, BUILD, PATIENCE, clean_environment, wait_until

NODES = ["gpu01", "gpu02", "gpu03", "gpu07"]
USER = 65534  # nobody
AS_USER = ["setpriv", f"--reuid={USER}", f"--regid={USER}", "--clear-groups"]

# KillOnBadExit and WaitTime are as hard on a job as a site can make them.
CONFIG = """
ClusterName=test
SlurmctldHost=head
SlurmUser=root
AuthInfo=socket={folder}/munge/socket
StateSaveLocation=/run/slurm
SlurmdSpoolDir=/run/slurm
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdTimeout=20
KillOnBadExit=1
WaitTime=2
KillWait=2
JobRequeue=0
{nodes}
PartitionName=all Nodes=ALL Default=YES
"""

PLAIN_NODES = "TaskPlugin=task/none\nNodeName=gpu[01-03,07] CPUs=4"

# These bind each task to one of the machine's real CPUs, and have four GPUs that are harmless devices.
BINDING_NODES = f"""
TaskPlugin=task/affinity
TaskPluginParam=autobind=threads
GresTypes=gpu
NodeName=gpu[01-03,07] CPUs={os.cpu_count()} Gres=gpu:4
"""

BOOT = """
hostname "$1" && mount --bind "$2" /etc/hosts && mount -t tmpfs run /run && mkdir /run/slurm &&
mount -t overlay -o "lowerdir=$3:/usr" usr /usr && shift 3 && { "$@" & wait; }
"""


def children(pid):
    return [int(child) for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split()]


class Slurm:
    def __init__(self, lab, nodes=PLAIN_NODES):
        self.lab = lab
        self.home = lab.folder / "home"
        self.network = Network(lab, len(NODES) + 1)
        self.hosts = dict(zip(["head", *NODES], self.network.hosts, strict=True))
        self.env = {
            "SLURM_CONF": lab.folder / "slurm.conf",
            "HOME": self.home,
            "TMPDIR": "/run/tmp",
            "PATH": f"{lab.folder}/bin:/usr/sbin:/usr/bin:/sbin:/bin",
            "LD_LIBRARY_PATH": lab.folder / "bin",
        }
        self.lay_out_files(nodes)
        munge = lab.folder / "munge"
        munged = f"munged -F -f --key-file {munge}/key --socket {munge}/socket --seed-file /run/seed"
        self.machines = {
            "head": self.boot(
                "head", f"{munged} --pid-file /run/munged.pid & {self.after_munge('slurmctld')}"
            )
        }
        for node in NODES:
            self.machines[node] = self.boot(node, self.after_munge("slurmd"))
        wait_until(lambda: (munge / "socket").exists(), "munged listens")
        wait_until(lambda: self.run("sinfo", "-h", "-o", "%D %t").stdout == "4 idle\n", "the nodes are idle")

    def lay_out_files(self, nodes):
        folder = self.lab.folder
        folder.chmod(0o755)
        for name in ("bin", "home", "munge"):
            (folder / name).mkdir()
        os.chown(self.home, USER, USER)
        for program in (
            BIN / "regroup",
            BIN / "regroupd",
            BIN / "cli_member",
            *BUILD.glob("client/libregroup.so*"),
        ):
            shutil.copy(program, folder / "bin")
        (folder / "munge/key").write_bytes(os.urandom(128))
        (folder / "munge/key").chmod(0o600)
        (folder / "slurm.conf").write_text(CONFIG.format(folder=folder, nodes=nodes))
        if "GresTypes" in nodes:
            for gpu, device in enumerate(("null", "zero", "full", "urandom")):
                (folder / f"gpu{gpu}").symlink_to(f"/dev/{device}")
            (folder / "gres.conf").write_text(f"Name=gpu Flags=nvidia_gpu_env File={folder}/gpu[0-3]\n")
        (folder / "hosts").write_text(
            "".join(f"{host.address} {name}\n" for name, host in self.hosts.items())
        )

    def after_munge(self, daemon):
        socket = self.lab.folder / "munge/socket"
        return f"mkdir -m 1777 /run/tmp; until [ -S {socket} ]; do sleep 0.1; done; {daemon} -D"

    def boot(self, name, script):
        """All of a host's processes die with the one that this returns."""
        unshare = ["unshare", "--mount", "--uts", "--pid", "--mount-proc", "--kill-child"]
        setup = ["sh", "-c", BOOT, "sh", name, self.lab.folder / "hosts", BUILD / "slurm/usr"]
        enter = ["nsenter", "--net", "--target", self.hosts[name].pid]
        return self.lab.spawn([*enter, *unshare, *setup, "sh", "-c", script], **self.env)

    def first_process(self, name):
        return wait_until(lambda: children(self.machines[name].pid), f"{name} has booted")[0]

    def run(self, *command, on="head", user=AS_USER):
        enter = ["nsenter", "-n", "-m", "-u", "-p", "--target", self.first_process(on), f"--wdns={self.home}"]
        words = [str(word) for word in (*enter, *user, *command)]
        env = clean_environment(**self.env)
        return subprocess.run(words, env=env, capture_output=True, text=True, timeout=PATIENCE)

    def processes(self, node, program):
        """By their ids outside the host, parents first."""
        found, queue = [], [self.first_process(node)]
        for pid in queue:
            with contextlib.suppress(OSError):
                for thread in Path(f"/proc/{pid}/task").iterdir():
                    queue += map(int, (thread / "children").read_text().split())
                if re.fullmatch(program, Path(f"/proc/{pid}/comm").read_text().strip()):
                    found.append(pid)
        return found

    def kill_task(self, node):
        os.kill(self.processes(node, "regroup")[0], signal.SIGKILL)

    def power_off(self, node):
        self.network.unplug(self.hosts[node])
        self.machines.pop(node).kill()

    def leftovers(self):
        nodes = [node for node in NODES if node in self.machines]
        folders = [Path(f"/proc/{self.first_process(node)}/root/run/tmp") for node in nodes]
        running = [pid for node in nodes for pid in self.processes(node, "regroupd?|cli_member")]
        return running + [path for folder in folders for path in folder.iterdir()]


class Batch:
    def __init__(self, slurm, script, options, arguments):
        self.slurm = slurm
        path = slurm.home / "job.sbatch"
        path.write_text(script)
        done = slurm.run("sbatch", "--parsable", *options, path, *arguments)
        assert done.returncode == 0, done.stderr
        self.id = done.stdout.strip()

    def output(self):
        path = self.slurm.home / f"slurm-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def expect(self, pattern, count=1):
        try:
            wait_until(lambda: len(re.findall(pattern, self.output())) >= count, f"{count} of '{pattern}'")
        except AssertionError:
            print(self.output())
            raise

    def outcome(self):
        """Waits for the end, and returns the state and the exit code."""

        def ended():
            shown = self.slurm.run("scontrol", "show", "job", self.id).stdout
            state, code = re.search(r"JobState=(\w+).*? ExitCode=(\d+:\d+)", shown, re.S).groups()
            return state not in ("PENDING", "RUNNING", "COMPLETING") and (state, code)

        try:
            return wait_until(ended, f"job {self.id} has ended")
        finally:
            print(self.output())
