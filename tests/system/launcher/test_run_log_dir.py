"""regroup run --log-dir."""

import os
import re
import signal
from pathlib import Path

import pytest
from harness.namespaces import SmallDisk
from harness.processes import wait_until
from harness.runs import shell
from harness.terminal import on_terminal_fixture  # noqa: F401


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_each_stream_has_a_file_with_its_very_bytes_and_is_still_shown(lab, run):
    program = shell(r"printf 'out %s\r\n\377' $id; printf '\r1\r2 of %s\n' $id >&2")
    job = run(2, program, "--log-dir", "logs/deeper", "--name", "my/job", "--json")
    job.summary(0)
    folder = job.expect(type="logs")["folder"]
    assert re.fullmatch("logs/deeper/my_job_[0-9a-f]{6}", folder)
    assert files_in(lab.folder / folder) == {
        "attempt_0/0/stdout.log": b"out 0\r\n\xff",
        "attempt_0/0/stderr.log": b"\r1\r2 of 0\n",
        "attempt_0/1/stdout.log": b"out 1\r\n\xff",
        "attempt_0/1/stderr.log": b"\r1\r2 of 1\n",
    }
    assert job.seen(member=1, text="out 1") and job.seen(member=1, text="2 of 1")


def test_a_terminal_keeps_the_streams_apart_and_a_second_run_keeps_the_first(lab, on_terminal):
    for _ in range(2):
        job = on_terminal(1, shell("echo out; echo error >&2"), "--log-dir", "logs", "--name", "job")
        assert sorted(job.finish()) == ["[0] error", "[0] out"]
        assert "regroup: keeping the members' output in logs/job_" in job.log()
    files = {"attempt_0/0/stdout.log": b"out\n", "attempt_0/0/stderr.log": b"error\n"}
    assert [files_in(folder) for folder in (lab.folder / "logs").iterdir()] == [files] * 2


def test_a_replacement_has_files_of_its_own_which_are_written_at_once(lab, running):
    job = running(2, "--log-dir", "logs", "--respawn", program=shell('echo "pid $$"; exec $member'))
    folder = lab.folder / job.expect(type="logs")["folder"] / "attempt_0/1"
    first = job.member_pid(1)
    os.kill(first, signal.SIGKILL)
    second = job.expect(type="started", newcomer=1)["pid"]
    job.expect(text=f"pid {second}")
    assert (folder / "stdout.log").read_text().startswith(f"pid {first}\n")
    assert (folder / "stdout.1.log").read_text().startswith(f"pid {second}\n")


def test_each_start_of_the_job_has_a_folder(lab, run):
    program = shell('echo "start $TORCHELASTIC_RESTART_COUNT"; [ $TORCHELASTIC_RESTART_COUNT = 1 ]')
    run(1, program, "--log-dir", "logs", "--max-restarts", 1).finish(0)
    (folder,) = (lab.folder / "logs").iterdir()
    assert {name: text for name, text in files_in(folder).items() if text} == {
        "attempt_0/0/stdout.log": b"start 0\n",
        "attempt_1/0/stdout.log": b"start 1\n",
    }


@pytest.mark.parametrize(
    ("folder", "cause"),
    [("file", "Not a directory"), ("/proc/logs", "No such file"), ("x" * 300, "File name too long")],
)
def test_a_bad_folder_starts_no_member(lab, run, folder, cause):
    (lab.folder / "file").touch()
    job = run(1, ["touch", "started"], "--log-dir", folder, "--max-restarts", 1)
    job.finish(2)
    assert re.search(f"cannot write into --log-dir '{folder[:200]}': {cause}", job.log())
    assert not (lab.folder / "started").exists() and "again" not in job.log()


def test_dev_null_keeps_no_files_as_under_torchrun(run):
    assert run(1, ["echo", "shown"], "--log-dir", "/dev/null").finish(0) == ["[0] shown"]


def test_a_full_disk_is_told_at_once_and_fails_the_job_only_at_its_end(lab, run):
    disk = SmallDisk(lab, lab.folder / "disk")
    disk.fill()
    script = "echo one; echo two; until [ -e freed ]; do sleep 0.01; done; echo three"
    job = run(1, shell(script), "--log-dir", disk.path)
    told = r"cannot write \S+/attempt_0/0/stdout.log: No space left on device; the job goes on"
    assert [job.line(), job.line()] == ["[0] one", "[0] two"]
    wait_until(lambda: re.search(told, job.log()), "the full disk is told of")
    disk.make_room()
    (lab.folder / "freed").touch()
    assert job.finish(1) == ["[0] three"]
    assert len(re.findall(told, job.log())) == 1 and "output is lost: No space left" in job.log()
    assert Path(*disk.path.glob("*/*/0/stdout.log")).read_text() == "three\n"
