"""What pip installs into a clean virtual environment, used from outside the checkout.

REGROUP_TEST_PIP_SOURCE is what pip is given: a wheel or a git URL."""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
from functools import partial
from pathlib import Path

import pytest
from harness import example
from harness.lab import open_lab
from harness.processes import ROOT, clean_environment, wait_until

SOURCE = os.environ.get("REGROUP_TEST_PIP_SOURCE")
SECONDS_MAX = 1200  # pip may have to compile
GLIBC = re.compile(r"lib(c|m|dl|rt|pthread|resolv)\.so")

pytestmark = [
    pytest.mark.skipif(not SOURCE, reason="needs a wheel, which 'deploy/bootstrap test-python' builds"),
    pytest.mark.xdist_group("wheel"),
]


class Environment:
    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "venv/bin"
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", self.bin.parent], check=True)
        (self.packages,) = folder.glob("venv/lib/python*/site-packages")
        self.native = self.packages / "regroup/native"

    def run(self, *command, stdout=subprocess.PIPE, **variables):
        env = clean_environment(PATH=f"{self.bin}:{os.environ['PATH']}")
        env = {name: value for name, value in env.items() if name not in ("PYTHONPATH", "LD_LIBRARY_PATH")}
        env.update(variables)
        pipes = {"stdout": stdout, "stderr": subprocess.PIPE}
        return subprocess.run(command, cwd=self.folder, env=env, text=True, timeout=SECONDS_MAX, **pipes)

    def output(self, *command, **variables):
        done = self.run(*command, **variables)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def pip_install(self, *words, **variables):
        pip = [sys.executable, "-m", "pip", "--python", self.bin / "python"]
        raft = os.environ.get("REGROUP_RAFT_TARBALL", "")
        return self.run(*pip, "install", *words, REGROUP_RAFT_TARBALL=raft, **variables)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("wheel"))
    done = environment.pip_install(SOURCE)
    assert done.returncode == 0, done.stdout + done.stderr
    return environment


@pytest.fixture
def installed_daemon(installed):
    with open_lab() as lab:
        socket = lab.folder / "socket"
        daemon = lab.spawn([installed.bin / "regroupd", "--socket", socket], PYTHONPATH="")
        wait_until(lambda: "listening on" in daemon.log(), "regroupd listens")
        daemon.socket = socket
        yield daemon


@pytest.fixture
def with_pytorch(installed):
    borrowed = installed.packages / "pytorch.pth"
    borrowed.write_text(sysconfig.get_path("platlib"))
    yield
    borrowed.unlink()


def findings_of_doctor(installed, daemon, **variables):
    report = installed.run("regroup", "doctor", "--json", "--socket", daemon.socket, **variables)
    return {finding["check"]: finding for finding in json.loads(report.stdout)["findings"]}


def test_the_example_trains_with_four_members(installed, with_pytorch):
    origin = installed.output("python", "-c", "import regroup; print(regroup.__file__)")
    assert origin.startswith(str(installed.packages))
    shutil.copy(ROOT / "examples/train_torch.py", installed.folder / "train.py")
    command = ["regroup", "run", "--private", "-n", "4", "--", "python", "train.py"]
    output = installed.output(*command, GLOO_SOCKET_IFNAME="lo", OMP_NUM_THREADS="1")
    losses = {}
    for epoch, loss in re.findall(r"epoch (\d+): loss (\S+) with 4 members", output):
        losses.setdefault(int(epoch), []).append(float(loss))
    assert len(losses) > 1 and sorted(losses) == list(range(len(losses))), output
    assert all(of_members == of_members[:1] * 4 for of_members in losses.values()), output
    assert losses[max(losses)][0] < losses[0][0] / 2


def test_a_job_survives_a_kill(installed):
    example.write_python_script(installed.folder, installed.bin / "python")
    example.check_that_it_survives_a_kill(partial(installed.output, "sh", "-c"), "regroup run --private")


def test_a_script_runs_alone_on_the_wheels_own_daemon(installed):
    script = "import regroup; print(regroup.join().run(lambda view: view.size))"
    assert installed.output(installed.bin / "python", "-c", script, PATH="/nowhere") == "1\n"


def test_the_distribution_the_library_and_the_programs_have_one_version(installed):
    script = "import importlib.metadata as m, regroup; print(m.version('regroup-nccl'), regroup.__version__)"
    versions = installed.output("python", "-c", script).split()
    versions += [installed.output(program, "--version").split()[1] for program in ("regroup", "regroupd")]
    assert len(versions) == 4 and len(set(versions)) == 1


def test_it_holds_types_and_licences_and_nothing_for_a_c_compiler(installed):
    (description,) = installed.packages.glob("regroup_nccl-*/WHEEL")
    tag, openssl = ("manylinux_2_28", "openssl") if "manylinux" in SOURCE else ("linux", "libssl3")
    assert f"Tag: py3-none-{tag}_" in description.read_text()
    names = {path.name for path in (installed.packages / "regroup").rglob("*")}
    assert {"py.typed", "libraft", openssl, "libprotobuf-c1", "LGPL-3"} <= names
    assert not names & {"libregroup.a", "regroup.h", "regroup.1"}


def test_the_programs_take_only_glibc_from_the_machine(installed):
    needed = re.findall(r"(\S+) => (\S+)", installed.output("ldd", *installed.native.glob("bin/*")))
    folders = {Path(path).resolve().parent for name, path in needed if not GLIBC.match(name)}
    assert folders == {installed.native / "lib/regroup"}


def test_no_bundled_library_can_enter_the_users_process(installed):
    maps = installed.output("python", "-c", "import regroup; print(open('/proc/self/maps').read())")
    (library,) = set(re.findall(rf"{re.escape(str(installed.native))}/\S+", maps))
    assert Path(library).name.startswith("libregroup.so")
    assert "protobuf" not in maps + installed.output("nm", "--dynamic", library)
    assert not re.search("RPATH|RUNPATH", installed.output("readelf", "--dynamic", library))


def test_a_command_becomes_the_real_program(installed, installed_daemon):
    assert Path(f"/proc/{installed_daemon.pid}/exe").resolve() == installed.native / "bin/regroupd"


def test_a_closed_pipe_ends_a_command_silently(installed):
    reading, writing = os.pipe()
    os.close(reading)
    done = installed.run("regroup", "--help", stdout=writing)
    os.close(writing)
    assert (done.returncode, done.stderr) == (-signal.SIGPIPE, "")


def test_members_inherit_nothing_from_the_commands_python(installed):
    def inherited(regroup):
        probe = 'grep -E "^Sig(Ign|Blk)" /proc/self/status; echo "LC_CTYPE=$LC_CTYPE"'
        command = [regroup, "run", "--private", "-n", "1", "--", "sh", "-c", probe]
        output = installed.run(*command, LANG="C", LC_ALL="", LC_CTYPE="").stdout
        return re.findall(r"Sig\w+:.*|LC_CTYPE=.*", output)

    direct = inherited(installed.native / "bin/regroup")
    assert len(direct) == 3 and inherited("regroup") == direct


def test_doctor_examines_the_wheels_own_parts(installed, installed_daemon):
    findings = findings_of_doctor(installed, installed_daemon)
    assert {findings[check]["severity"] for check in ("socket", "daemon", "library")} == {"ok"}
    assert str(installed.native) in findings["library"]["text"]


def test_doctor_examines_the_nccl_that_pip_installed(installed, installed_daemon, tmp_path):
    library = tmp_path / "nvidia/nccl/lib/libnccl.so.2"
    library.parent.mkdir(parents=True)
    (tmp_path / "old.c").write_text("int ncclGetVersion(int *version) { *version = 22105; return 0; }")
    installed.output("cc", "-shared", "-o", library, tmp_path / "old.c")
    finding = findings_of_doctor(installed, installed_daemon, PYTHONPATH=str(tmp_path))["nccl"]
    assert f"NCCL 2.21.5 in {library} is too old" in finding["text"]


def test_a_build_names_all_the_missing_packages_at_once(tmp_path):
    (tmp_path / "inih.pc").write_text("Name: inih\nDescription: the only one here\nVersion: 55\n")
    done = Environment(tmp_path).pip_install(ROOT, PKG_CONFIG_LIBDIR=str(tmp_path), PKG_CONFIG_PATH="")
    missing = "libuv1-dev libprotobuf-c-dev libjansson-dev libssl-dev libsystemd-dev libmicrohttpd-dev"
    assert done.returncode != 0 and f"apt-get install {missing}\n" in done.stderr, done.stderr


def test_an_editable_install_is_refused_with_advice(tmp_path):
    done = Environment(tmp_path).pip_install("--editable", ROOT)
    assert done.returncode != 0 and "put build/python on PYTHONPATH" in done.stderr, done.stderr
