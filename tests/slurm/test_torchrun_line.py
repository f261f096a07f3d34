"""A batch script as it is written for torchrun, with only the launcher's name changed, under a real Slurm."""

import re

from harness.lab import open_lab
from slurm_cluster import NODES, Batch, Slurm

SCRIPT = """#!/bin/bash
head=$(scontrol show hostnames "$SLURM_JOB_NODELIST" | head -n 1)
for job in first second; do
    srun regroup run --nnodes 4 --nproc_per_node 2 --node_rank "$SLURM_PROCID" \\
        --rdzv_id "$RANDOM" --rdzv_backend c10d --rdzv_endpoint "$head:29500" \\
        --no-python sh -c 'echo "$0: $RANK of $WORLD_SIZE on $(hostname)"' "$job" || exit
done
"""


def test_two_jobs_in_a_row_meet_at_the_first_node():
    with open_lab() as lab:
        slurm = Slurm(lab)
        job = Batch(slurm, SCRIPT, ["--nodes=4", "--ntasks-per-node=1"], [])
        assert job.outcome() == ("COMPLETED", "0:0"), job.output()
        for name in ("first", "second"):
            places = sorted(re.findall(rf"{name}: (\d) of 8 on (\w+)", job.output()))
            assert places == [(str(rank), NODES[rank // 2]) for rank in range(8)]
        assert job.output().count("started a private daemon") == 2
        assert slurm.leftovers() == []
