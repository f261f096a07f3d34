"""The example trainer as a user builds it, outside the checkout, and a run in which a member is killed."""

import re

from harness.processes import ROOT

EXAMPLES = ROOT / "examples"
PROJECT = """cmake_minimum_required(VERSION 3.20)
project(trainer C)
find_package(regroup 0.1 REQUIRED)
add_executable(train train_tcp.c fuse.c)
target_link_libraries(train regroup::{})
"""
# Takes the place of the example's pause, so that the kill lands in the middle of a step on any machine.
FUSE = """#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
int usleep(useconds_t us)
{
    static int calls;
    const char *victim = getenv("VICTIM");
    if (victim && ++calls == 5 && strcmp(victim, getenv("REGROUP_MEMBER")) == 0)
        raise(SIGKILL);
    return 0;
}
"""
# The same for a wheel, with nothing to compile.
PYTHON_SCRIPT = """import array, os, signal, sys
import regroup

member = os.environ["REGROUP_MEMBER"]
weights = array.array("d", [0])

def gradient(view):
    if group.steps == 5 and os.environ.get("VICTIM") == member:
        signal.raise_signal(signal.SIGKILL)
    total = array.array("d", [sum(view.share(12)) * (group.steps + 1)])
    regroup.tcp.allreduce(view, total)
    return total[0]

with regroup.join() as group:
    group.protect(weights)
    while group.steps < int(sys.argv[1]):
        weights[0] += group.run(gradient)
    print(f"member {member}: step {group.steps}, weights {weights[0]:.0f}")
"""
SOURCES = "train_tcp.c fuse.c $(pkg-config --cflags regroup) -Wall -Wextra -Wpedantic -Werror"
SOURCES += " -Wno-unused-parameter -o train"
LIBRARY = "$(pkg-config --libs regroup) -Wl,-rpath,$(pkg-config --variable=libdir regroup)"
BUILDS = {"pkg-config": f"cc {SOURCES} {LIBRARY}", "find_package": "cmake . && cmake --build ."}


def write_sources(folder, target="regroup"):
    for name in ("train_tcp.c", "model.h"):
        (folder / name).write_text((EXAMPLES / name).read_text())
    (folder / "fuse.c").write_text(FUSE)
    (folder / "CMakeLists.txt").write_text(PROJECT.format(target))


def write_python_script(folder, python):
    (folder / "train").write_text(f"#!{python}\n{PYTHON_SCRIPT}")
    (folder / "train").chmod(0o755)


def check_that_it_survives_a_kill(shell, run):
    """shell runs a command beside ./train, and run is the start of a `regroup run`."""
    calm = shell(f"{run} -n 1 -- ./train 10")
    (expected,) = re.findall(r"step 10, weights (\w+)", calm)
    output = shell(f"VICTIM=1 {run} -n 3 -- ./train 10")
    results = re.findall(r"member (\d): step 10, weights (\w+)", output)
    assert sorted(results) == [("0", expected), ("2", expected)], output
