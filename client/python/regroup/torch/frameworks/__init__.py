"""What `regroup.transformers`, `regroup.accelerate` and `regroup.lightning` share. None of it is public.

Each of the three tells `Steps` where its framework's steps begin, and what state it has. `main` and `Steps`
do the recovery.
"""

# The modules, in an order for reading:
#
#   call       One call of the job's function: its Steps, its overrides of the framework, and its long phases.
#   position   How far the training data has been read.
#   generators The random generators inside a loader.
#   attributes What a script adds to the framework's objects.
#   trackers   One run in an experiment tracker, with each value logged once.
#   adapters   Leaves the frozen base of a PEFT model out of the copies.
#   names      Checks a framework's private names.
