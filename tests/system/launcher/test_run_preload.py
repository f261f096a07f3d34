"""The fork server, with a stand-in for PyTorch that notes each import. tests/python has the real one."""

import json
import os
import signal
import sys
from pathlib import Path

import pytest
from harness.processes import wait_until
from harness.runs import MEMBER
from harness.sites import Site

TORCH = """
import os
with open(os.environ["IMPORTS"], "a") as file:
    file.write(__name__ + "\\n")
class default_generator:
    def seed(): pass
"""
ELSEWHERE = {"library/torch/__init__.py": TORCH, "library/torch/_dynamo.py": TORCH}
JOIN = f"\nimport os\nos.execv('{MEMBER}', ['{MEMBER}'])\n"

PORTRAIT = """
import json, os, resource, signal, sys
import torch
try:
    1 / 0
except ZeroDivisionError as error:
    depth = 0 if error.__traceback__.tb_frame.f_back is None else 1
in_proc = open("/proc/self/environ").read().split("\\0")
own = lambda name: name in ("RANK", "LOCAL_RANK", "REGROUP_MEMBER", "PYTHONPATH") or "FORK" in name
varying = ("TMPDIR", "CLI_TEST_MARK", "REGROUP_SOCKET", "MASTER_PORT")
print(json.dumps([
    __name__, __file__, depth, sys.argv, sys.orig_argv, sys.path, str(sys.flags),
    {name: value for name, value in os.environ.items() if name not in varying},
    sorted(entry for entry in in_proc if own(entry.partition("=")[0])),
    open("/proc/self/cmdline").read(), open("/proc/self/comm").read(), sorted(os.listdir("/proc/self/fd")),
    list(signal.pthread_sigmask(signal.SIG_BLOCK, [])), str(signal.getsignal(signal.SIGINT)),
    os.getsid(0) == os.getpid(), open(f"/proc/{os.getppid()}/comm").read(),
    resource.getrlimit(resource.RLIMIT_NOFILE), sys.stdout.line_buffering, sys.stdout.seekable(),
    sys.stdin.read(),
]))
"""


class Project:
    """A folder of scripts, and one of installed packages."""

    def __init__(self, lab, run):
        self.folder, self.run = lab.folder, run
        self.packages = lab.folder / "site-packages"
        self.notes = lab.folder / "imports"
        self.env = {
            "PYTHONPATH": f"{lab.folder / 'library'}:{self.packages}",
            "IMPORTS": self.notes,
            "PYTHONDONTWRITEBYTECODE": 1,
        }
        self.write({"site-packages/torch/__init__.py": TORCH, "site-packages/torch/_dynamo.py": TORCH})

    def write(self, files):
        for name, text in files.items():
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            (self.folder / name).write_text(text)

    def start(self, script, *options, words=("train.py",), python=sys.executable):
        self.write({"train.py": script})
        return self.run(2, [python, *words], "--json", *options, REGROUP_STATELESS=1, **self.env)

    def lines(self, script, *options, **keywords):
        job = self.start(script, *options, **keywords)
        job.summary(0)
        return sorted((record["member"], record["text"]) for record in job.seen(type="output"))

    def imports(self, module="torch"):
        return self.notes.read_text().split().count(module) if self.notes.exists() else 0


@pytest.fixture
def project(lab, run):
    return Project(lab, run)


def replace_member_1(job):
    for member in (0, 1):
        job.expect(text="joined", member=member)
    os.kill(job.member_pid(1), signal.SIGKILL)
    job.expect(type="admitted")
    return [record["text"] for record in job.seen(type="notice") if "imports" in record["text"]]


@pytest.mark.parametrize("words", [("train.py", "-c", "a b"), ("-uB", "-m", "train", "train.py")])
def test_a_fork_is_what_a_new_process_would_be(project, words):
    forked = project.lines(PORTRAIT, "--name", "job", words=words)
    assert project.imports() == 1
    started = project.lines(PORTRAIT, "--name", "job", "--preload", "none", words=words)
    assert project.imports() == 3
    assert [json.loads(text) for _, text in forked] == [json.loads(text) for _, text in started]
    assert len(forked) == 2


def test_a_file_that_the_script_leaves_open_is_flushed(project):
    script = "import os, torch\nlog = open('log' + os.environ['RANK'], 'w')\ndef keeps_globals(): pass\n"
    project.lines(script + "log.write('the last line')")
    assert (project.imports(), (project.folder / "log1").read_text()) == (1, "the last line")


def test_what_an_import_prints_comes_from_each_member(project):
    project.write({"site-packages/torch/__init__.py": TORCH + "print('a warning')"})
    assert project.lines("import torch") == [(0, "a warning"), (1, "a warning")]
    assert project.imports() == 1


def test_spares_and_replacements_import_nothing(project):
    job = project.start("import torch" + JOIN, "--respawn", "--spares", 1)
    assert replace_member_1(job) == []
    job.expect(4, text="joined")
    assert (project.imports(), project.imports("torch._dynamo")) == (1, 1)


def test_a_restart_imports_nothing(project):
    script = "import os, sys, torch\nsys.exit(os.environ['TORCHELASTIC_RESTART_COUNT'] == '0')"
    job = project.start(script, "--max-restarts", 1)
    job.summary(0)
    assert (len(job.seen(type="restart")), project.imports()) == (1, 1)


@pytest.mark.parametrize(
    ("script", "files", "imports"),
    [
        ('"""A docstring."""\nimport os, yaml\nSIZE = 4\ndef f(): pass\nfrom torch import _dynamo', {}, 1),
        ("from model import layers", {"model/__init__.py": "", "model/layers.py": "import torch"}, 1),
        ("import model", {"model/__init__.py": "from . import a", "model/a.py": "import model, torch"}, 1),
        ("import os\nos.environ['A'] = '1'\nimport torch", {}, 2),
        ("import setup, torch", {"setup.py": "import os\nos.environ['A'] = '1'"}, 2),
        ("import unknown, torch", {"site-packages/unknown.py": "import os\nA = os.putenv('A', '1')"}, 2),
        ("import torch", {"torch.py": TORCH}, 2),
        ("import torch", ELSEWHERE, 2),
        ("import torch", {**ELSEWHERE, "library/torch-2.dist-info/METADATA": ""}, 1),
        ("import torch", {"library/sitecustomize.py": ""}, 2),
        ("try:\n  import wandb\nexcept ImportError:\n  wandb = None\nimport torch", {}, 1),
        ("try:\n  import setup\nexcept ImportError:\n  pass\nimport torch", {}, 2),
    ],
)
def test_only_the_imports_before_any_action_are_made_ahead(project, script, files, imports):
    project.write({"site-packages/yaml.py": "", **files})
    project.lines(script)
    assert project.imports() == imports


def test_the_compiler_is_left_to_a_script_that_sets_its_variables(project):
    project.write({"settings.py": "import os\nos.environ.update(TORCHINDUCTOR_MAX_AUTOTUNE='1')"})
    project.lines("import torch\ndef main():\n  import settings\nmain()")
    assert (project.imports(), project.imports("torch._dynamo")) == (1, 0)


def test_a_variable_that_the_compiler_has_read_is_not_set_in_silence(project):
    project.write({"site-packages/torch/_dynamo.py": "import os\nos.getenv('UNUSUAL')"})
    lines = project.lines("import os, torch\nos.environ['OTHER'] = os.environ['UNUSUAL'] = '1'")
    warnings = [text for member, text in lines if member == 0 and "Warning" in text]
    assert (
        len(warnings) == 1
        and "train.py:2: RuntimeWarning: PyTorch's compiler has read UNUSUAL" in warnings[0]
    )


@pytest.mark.parametrize("options", [[], ["--max-restarts", 0]])
def test_a_task_that_still_imports_ends_with_one_that_has_failed(project, lab, options):
    project.write(
        {"site-packages/torch/__init__.py": "import os, time\ntime.sleep(int(os.environ['IMPORT_SECONDS']))"}
    )
    project.write({"site-packages/torch/default_generator.py": "def seed(): pass"})
    project.write({"train.py": "from torch import default_generator\nraise SystemExit(7)"})
    site = Site(lab, 2)
    tasks = [
        site.start_on_hosts(
            node, 2, [sys.executable, "train.py"], *options, IMPORT_SECONDS=seconds, **project.env
        )
        for node, seconds in enumerate([0, 9999])
    ]
    assert [task.wait() for task in tasks] == [1, 1]


@pytest.mark.parametrize(
    ("code", "reason"),
    [
        (
            "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()",
            "a thread",
        ),
        ("kept = open(os.devnull)", "keeps /dev/null open"),
        ("os.posix_spawn('/bin/true', ['true'], {})", "starts a process"),
        ("import colorsys", "needs colorsys, which is a module of your own"),
        ("rank = os.environ.get('RANK')", "an import reads RANK"),
    ],
)
def test_an_import_that_a_fork_would_spoil_is_made_by_each(project, code, reason):
    project.write({"site-packages/extra.py": TORCH + code, "colorsys.py": ""})
    job = project.start("import torch, extra" + JOIN, "--respawn", "--preload", "extra")
    (notice,) = replace_member_1(job)
    assert reason in notice
    assert project.imports("extra") == 1 + 3


def test_a_replacement_names_the_line_that_keeps_it_slow(project):
    job = project.start("print()\nimport torch" + JOIN, "--respawn")
    (notice,) = replace_member_1(job)
    assert notice.endswith("because line 1 of train.py comes before the import of torch")


def test_the_job_outlives_its_fork_server(project):
    job = project.start("import torch" + JOIN, "--respawn")
    job.expect(2, text="joined")
    (server,) = job.processes("regroup-preload")
    os.kill(server, signal.SIGKILL)
    wait_until(lambda: not Path(f"/proc/{server}").exists(), "the server is reaped")
    (notice,) = replace_member_1(job)
    assert notice.endswith("was killed by SIGKILL")
    assert project.imports() == 2


def test_a_signal_ends_the_wait_for_the_imports(project):
    project.write({"site-packages/torch/__init__.py": TORCH + "import signal; signal.pause()"})
    job = project.start("import torch")
    wait_until(project.imports, "the import has begun")
    job.signal(signal.SIGTERM)
    job.summary(128 + signal.SIGTERM)


def test_forks_die_with_both_processes_of_run(project):
    job = project.start("import signal, torch\nprint('here', flush=True)\nsignal.pause()")
    job.expect(2, text="here")
    both = job.processes("regroup")
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in both:
            os.kill(pid, number)
    wait_until(lambda: not job.processes(), "the members and the server are gone")
    assert project.imports() == 1


@pytest.mark.parametrize("script", ["import torch\nif", "import torch, torch.missing"])
def test_a_scripts_error_is_the_members_own(project, script):
    job = project.start(script)
    job.summary(1)
    assert any('train.py", line' in record["text"] for record in job.seen(type="output"))


def test_a_wrapper_or_an_isolated_python_runs_once_for_each_member(project):
    wrapper = project.folder / "python"
    wrapper.write_text(f'#!/bin/sh\necho wrapped\nexec {sys.executable} "$@"')
    wrapper.chmod(0o755)
    assert project.lines("import torch", python=wrapper) == [(0, "wrapped"), (1, "wrapped")]
    project.lines(TORCH, words=("-I", "train.py"))
    assert (project.imports(), project.imports("__main__")) == (2, 2)


@pytest.mark.parametrize(
    ("packages", "words", "error"),
    [("a b", ["train.py"], "takes none, or top-level packages"), ("timm", ["-c", ""], "needs a Python")],
)
def test_a_preload_that_cannot_work_is_refused(project, packages, words, error):
    job = project.start("", "--preload", packages, words=words)
    assert job.wait() == 2
    assert error in job.log()
