"""'regroup run' with a command line as a user of torchrun writes it."""

import json
import shlex

from harness.processes import BIN, Process, clean_environment, wait_until
from harness.runs import Run

# Prints a member's variables as one line, with no Python to start.
PRINT_VARIABLES = ["--no-python", "sh", "-c", r"env | tr '\n' '\t'; echo"]


class Launch(Run):
    """The line is text or a list of words. It gets --json and a private daemon, and nothing else."""

    def __init__(
        self, lab, line, *program, wrapper=(), daemon=("--private",), regroup=BIN / "regroup", **env
    ):
        log = lab.log_path("regroup")
        self.folder = log.with_suffix(".tmp")
        self.folder.mkdir()
        self.records = []
        words = shlex.split(line) if isinstance(line, str) else line
        command = [*wrapper, regroup, "run", "--json", *daemon, *words, *program]
        own = {"TMPDIR": self.folder, "CLI_TEST_MARK": self.folder, "HOME": lab.folder}
        inherited = ("PET_", "OMP_NUM_THREADS", "PYTHON_EXEC", "TORCH_")
        kept = {name: value for name, value in clean_environment().items() if not name.startswith(inherited)}
        self.environment = {**kept, **{name: str(value) for name, value in {**own, **env}.items()}}
        Process.__init__(self, command, log, self.environment, start_new_session=True, cwd=lab.folder)
        lab.adopt(self)

    def end(self, code=0):
        """Reads the remaining records, and gives what the members have printed, in the order of their ids."""
        self.records += map(json.loads, self.finish(code))
        printed = self.seen(type="output", stream="stdout")
        return [record["text"] for record in sorted(printed, key=lambda record: record.get("member") or 0)]

    def variables(self):
        """For members that run PRINT_VARIABLES."""
        return [parse_variables(line) for line in self.end()]

    def await_log(self, text):
        wait_until(lambda: text in self.log() or self.popen.poll() is not None, f"it says '{text}'")
        assert text in self.log()

    def refusal(self, code):
        """For a launch that is to start nothing."""
        assert self.finish(code) == []
        return self.log()


def parse_variables(line):
    return dict(entry.split("=", 1) for entry in line.split("\t") if "=" in entry)


def pick(members, *names):
    """One text for each member, with its values of those variables."""
    return [" ".join(variables.get(name, "unset") for name in names) for variables in members]


def in_namespace(site, node, name=None):
    """The words before a command on one of a Site's hosts, which without a name has this machine's."""
    host = site.hosts[node]
    setup = 'mount --bind "$0" /etc/hosts'
    if name:
        setup += f" && hostname {name}"
    words = ["nsenter", "--net", "--target", host.pid, "unshare", "--mount", "--uts", "sh", "-c"]
    return [*words, f'{setup} && exec "$@"', site.lab.folder / f"hosts.{host.port}"]


def on_node(site, node, line, *program, name=None, **env):
    wrapper = in_namespace(site, node, name)
    return Launch(site.lab, line, *program, wrapper=wrapper, **{"HOME": site.home, **env})
