"""Turns a Python that is about to run a member's command into the fork server.

Python imports this module before it reads the script, and in each forked member the import simply ends. So
the interpreter runs the script itself, with the same arguments, tracebacks and exit as in a new process.

`regroup run` carries this folder as a zip archive, which it puts first on PYTHONPATH. The other side, and the
messages between the two, are in process/fork_server.h. This file must be valid in any version of Python."""

import os

try:
    from _regroup_fork_server import server

    server.run_until_forked()
except BaseException:
    # Python would print the error and go on to run the script, in a process that is no member.
    os._exit(1)
