"""Jobs of cli_resumer, whose steps run a hook in the shell."""

import contextlib
import os
import signal

from harness.processes import BIN

STEPS = 30
SUM = f"the sum is {sum(range(STEPS))}"


def resumer(hook):
    return [BIN / "cli_resumer", STEPS, hook]


def once(name):
    """A shell command that succeeds only the first time."""
    return f"mkdir once-{name} 2>/dev/null"


def gate(name):
    """A shell command that waits until the test has made the file open-NAME."""
    return f"[ -e open-{name} ] || echo waiting at {name}; until [ -e open-{name} ]; do sleep 0.05; done"


def stop_at(step):
    return f"[ $STEP != {step} ] || {{ {gate(step)}; }}"


def kill_all(*tasks):
    """Kills their members so that none runs between the first death and the last. The tasks do run, and may
    answer the first death with a replacement."""
    pids = [pid for task in tasks for pid in task.processes("cli_resumer")]
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)
