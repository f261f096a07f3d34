"""The build takes only the pinned source of libraft, and says what to do if it has none."""

import gzip
import shutil
import subprocess

import pytest
from harness.processes import BUILD, PATIENCE, ROOT, clean_environment

pytestmark = pytest.mark.installs

NAME = "raft_0.22.1.orig.tar.gz"
GOOD = BUILD / "libraft" / NAME
ADVICE = "set REGROUP_RAFT_TARBALL"


@pytest.fixture
def configure(tmp_path):
    """Runs CMake on a project that has only libraft, where apt's one mirror is the folder mirror."""
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(only_raft C)\ninclude(cmake/raft.cmake)\n"
    )
    for folder in ("cmake", "deploy"):
        (tmp_path / folder).symlink_to(ROOT / folder)
    (tmp_path / "mirror/pool/main/r/raft").mkdir(parents=True)
    (tmp_path / "sources.list").write_text(f"deb file:{tmp_path}/mirror stable main\n")
    (tmp_path / "apt.conf").write_text(
        f'Dir::Etc::SourceList "{tmp_path}/sources.list";\n'
        f'Dir::Etc::SourceParts "-"; Dir::Cache "{tmp_path}";\n'
    )

    def run(*options, tarball=""):
        env = clean_environment(APT_CONFIG=tmp_path / "apt.conf", REGROUP_RAFT_TARBALL=tarball)
        command = ["cmake", "-S", tmp_path, "-B", tmp_path / "out", "-G", "Ninja", *options]
        done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE)
        is_unpacked = (tmp_path / "out/raft-0.22.1/include/raft.h").exists()
        assert is_unpacked == (done.returncode == 0), done.stderr
        return " ".join(done.stderr.split())

    return run


def write_repacked(path):
    """A sound tarball, so that only its hash can be held against it."""
    path.write_bytes(gzip.compress(gzip.decompress(GOOD.read_bytes()), compresslevel=1))


def test_a_missing_or_wrong_tarball_is_refused_and_the_right_one_is_kept(configure, tmp_path):
    mine = tmp_path / "my raft.tar.gz"
    said = configure(tarball=mine)
    assert f"no such file as {mine}" in said and ADVICE in said
    write_repacked(mine)
    said = configure(f"-DREGROUP_RAFT_TARBALL={mine}")
    assert f"wrong tarball: {mine} Its SHA-256" in said and ADVICE in said
    shutil.copy(GOOD, mine)
    assert configure("-DREGROUP_RAFT_TARBALL=", tarball=mine) == ""
    mine.unlink()
    assert configure() == ""


@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")
def test_apt_fetches_it_with_no_source_line_and_checks_it(configure, tmp_path):
    offered = tmp_path / "mirror/pool/main/r/raft" / NAME
    said = configure()
    assert f"no mirror of this machine has {NAME}" in said and ADVICE in said
    write_repacked(offered)
    said = configure()
    assert "Hash Sum mismatch" in said and ADVICE in said
    shutil.copy(GOOD, offered)
    assert configure() == ""
    shutil.rmtree(tmp_path / "mirror")
    assert configure() == ""
