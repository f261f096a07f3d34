"""Every fenced block of the manual is compiled, run or checked. test_manual_claims.py has the prose."""

import ast
import os
import re
import shutil
import subprocess
import sys

import pytest
from harness import transports
from harness.build_settings import CACHE, IS_SANITIZED
from harness.manual import BLOCKS, ROOT, code_at
from harness.processes import BIN, BUILD, PATIENCE, clean_environment
from harness.prometheus import MONITORING, promtool

pytestmark = [pytest.mark.uses_nccl]

links_the_library = pytest.mark.skipif(
    IS_SANITIZED, reason="a user's compiler cannot link a sanitized library"
)


def run(*command, folder, **env):
    options = {"cwd": folder, "env": clean_environment(**env), "timeout": PATIENCE}
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def in_language(language):
    blocks = [block for block in BLOCKS if block.language == language]
    return pytest.mark.parametrize("block", blocks, ids=[block.place for block in blocks])


def by_member(output, *members):
    return [f"[{member}] {output}" for member in members]


# For each C block: the program in programs/manual/ that includes it, or None if it is one itself; then the
# size of the group, and what that prints.
C_BLOCKS = {
    "README.md#in-your-program": ("nccl_loop.c", 3, by_member("weight 30", 0, 2)),
    "docs/api.md#c-api": (None, 3, by_member("6400", 0, 1, 2)),
    "docs/reference/backends.md#cuda-graphs": ("nccl_graph.c", 2, by_member("sum 8, 2 captures", 0, 1)),
    "docs/reference/reshaping.md#shrink": ("shrink.c", 4, by_member("size 2", 0, 2)),
    "docs/reference/reshaping.md#newcomers-and-spares": ("rounds.c", 2, by_member("01tt", 0, 1)),
    "docs/reference/reshaping.md#subgroups": (
        "subgroups.c",
        8,
        by_member("6 of 2", 0, 1, 2, 3) + by_member("22 of 2", 4, 5, 6, 7),
    ),
    "docs/reference/transfers.md#an-example": (
        "inside_a_round.c",
        4,
        ["[0] 104", "[1] 102", "[2] 104", "[3] 102"],
    ),
}


def with_nccl(lab, size):
    """The compiler's further flags, and what goes before the program."""
    transports.require("shm", size)
    flags = ["-isystem", CACHE["CUDA_INCLUDE_DIR"], "-isystem", CACHE["NCCL_INCLUDE_DIR"]]
    for library in CACHE["NCCL_LIBRARY"], CACHE["CUDART_LIBRARY"]:
        flags += [library, f"-Wl,-rpath,{os.path.dirname(library)}"]
    env = transports.environment("shm", 0, lab.folder)
    return flags, ["env", *(f"{name}={value}" for name, value in env.items())]


@links_the_library
@in_language("c")
def test_c_compiles_and_runs(lab, daemon, block):
    host, size, expected = C_BLOCKS[block.place]
    (lab.folder / "block.inc").write_text(block.code)
    source = ROOT / "tests/programs/manual" / host if host else "block.inc"
    flags, wrapper = (
        with_nccl(lab, size) if "REGROUP_NCCL" in block.code or "cuda" in block.code else ([], [])
    )
    library = BUILD / "client/libregroup.so"
    compiler = [CACHE["CMAKE_C_COMPILER"], "-Wall", "-Wextra", "-Wno-unused-parameter", "-Werror"]
    compiler += ["-I.", f"-I{ROOT}/include", "-xc", source, "-xnone", library, f"-Wl,-rpath,{library.parent}"]
    run(*compiler, *flags, "-o", "program", folder=lab.folder)
    launcher = [BIN / "regroup", "run", "--socket", daemon.socket, "-n", size, "--"]
    assert sorted(run(*launcher, *wrapper, "./program", folder=lab.folder).splitlines()) == expected


def install(folder):
    run("cmake", "--install", BUILD, "--prefix", "regroup-0", folder=folder)
    (folder / "train.c").write_text(code_at("docs/api.md#c-api", "c"))
    return folder / "regroup-0"


def with_the_programs(folder):
    return {"PATH": f"{BIN}:{os.environ['PATH']}"}


def with_an_install(folder):
    libraries = install(folder) / "lib"
    return {
        **with_the_programs(folder),
        "PKG_CONFIG_PATH": libraries / "pkgconfig",
        "LD_LIBRARY_PATH": libraries,
    }


def with_a_tarball(folder):
    run("tar", "--remove-files", "-cf", "regroup-0.tar.gz", install(folder).name, folder=folder)
    return {}


def with_a_key(folder):
    run(BIN / "regroup", "keygen", "key", folder=folder)
    return with_the_programs(folder)


# For each shell block that can run here: what its page has the reader do first, and a part of its output.
SHELL_BLOCKS = {
    "docs/api.md#c-api": (with_an_install, "[3] 6400"),
    "docs/configuration.md#the-file": (with_the_programs, ""),
    "docs/operations.md#keys": (with_a_key, "Dropped the second key"),
    "docs/reference/install.md#the-tarball": (with_a_tarball, "[3] 6400"),
}
# The others need root, a scheduler, a network or a download, or they start these very tests.
CANNOT_RUN = re.compile(r"\b(sudo|docker|deploy/bootstrap|sbatch|srun|pip install|pytest|ctest)\b|\.deb\b")


@in_language("sh")
def test_shell_passes_shellcheck_and_is_run_unless_it_cannot_be(lab, block):
    if not shutil.which("shellcheck"):
        pytest.skip("needs shellcheck")
    (lab.folder / "block.sh").write_text(block.code)
    # SC2046: pkg-config's output is meant to be split.
    run("shellcheck", "--shell=bash", "--exclude=SC2046", "block.sh", folder=lab.folder)
    assert bool(CANNOT_RUN.search(block.code)) != (block.place in SHELL_BLOCKS)


@links_the_library
@pytest.mark.parametrize("place", SHELL_BLOCKS)
def test_shell_runs(lab, daemon, place):
    prepare, expected = SHELL_BLOCKS[place]
    env = {"HOME": lab.folder, "REGROUP_SOCKET": daemon.socket, **prepare(lab.folder)}
    assert expected in run("bash", "-ec", code_at(place, "sh"), folder=lab.folder, **env)


@in_language("ini")
def test_settings_are_valid_and_get_no_warning(lab, block):
    (lab.folder / "block.conf").write_text(block.code)
    check = f"'{BIN}/regroupd' --config block.conf --node a --check-config 2>&1"
    assert "warning" not in run("sh", "-c", check, folder=lab.folder)


@in_language("yaml")
def test_prometheus_takes_its_settings(lab, block):
    (lab.folder / "prometheus.yml").write_text(block.code)
    shutil.copy(MONITORING / "alerts.yml", lab.folder)
    promtool("check", "config", lab.folder / "prometheus.yml")


@in_language("mermaid")
def test_a_sequence_diagram_is_well_formed(block):
    who = f"[{''.join(re.findall('participant (.) as', block.code))}]"
    line = rf"participant . as .+|{who}->>{who}: [^;#]+|Note over {who}(,{who})?: [^;#]+|loop .+|end"
    first, *rest = [text.strip() for text in block.code.splitlines()]
    assert first == "sequenceDiagram" and [text for text in rest if not re.fullmatch(line, text)] == []
    assert rest.count("end") == sum(text.startswith("loop ") for text in rest)


def test_the_protocols_query_is_answered(lab, daemon):
    code = code_at("docs/protocol.md#queries", "python")
    welcome, answer = run(
        sys.executable, "-c", code, folder=lab.folder, REGROUP_SOCKET=daemon.socket
    ).splitlines()
    welcome, answer = map(ast.literal_eval, (welcome, answer))
    assert (welcome[0] >> 3, answer[0] >> 3) == (1, 7) and b"node-a" in answer


def test_no_block_goes_unchecked():
    """text is for output and synopses. The blocks that need NumPy or PyTorch run with the Python tests."""
    files = ("system/docs/test_manual.py", "python/test_docs.py", "frameworks/test_pages.py")
    tests = "".join((ROOT / "tests" / name).read_text() for name in files)
    checked = {"text", *re.findall(r'@in_language\("(\w+)"\)', tests)}
    others = [(block.place, block.language) for block in BLOCKS if block.language not in checked]
    assert [pair for pair in others if 'code_at("{}", "{}")'.format(*pair) not in tests] == []
    assert set(C_BLOCKS) == {block.place for block in BLOCKS if block.language == "c"}
