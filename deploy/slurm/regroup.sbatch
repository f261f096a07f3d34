#!/bin/bash
# A job that goes on when a member, a task or a node fails. The arguments are those of 'regroup run':
#
#     sbatch --nodes=4 --gpus-per-node=8 regroup.sbatch -n 32 -- ./train
#
#SBATCH --nodes=3
#SBATCH --ntasks-per-node=1
# Keeps the allocation when a node fails.
#SBATCH --no-kill
# Takes whole nodes. Otherwise a task, and so all of a node's members together, would get one CPU. To take only
# a part of each, give sbatch --exclusive=user and --cpus-per-task.
#SBATCH --exclusive
set -u

results=$(mktemp -d "$PWD/.regroup-$SLURM_JOB_ID-XXXXXX") || exit
trap 'rm -rf "$results"' EXIT

# Under the site's OOMKillStep, one member that runs out of memory would end all. This is srun's
# --oom-kill-step=0, which a Slurm before 24.11 would refuse.
export SLURM_OOM_KILL_STEP=0

# After --gpus-per-task, srun would show each task only its own GPUs, but LOCAL_RANK counts all those of a node.
# With --gpu-bind=none in place of this, Slurm 22.05 would leave out CUDA_VISIBLE_DEVICES. The binding stays
# for --nproc-per-node, with which each task counts from 0.
if [[ ! " $*" =~ \ --nproc && -z ${PET_NPROC_PER_NODE:-} ]]; then
    unset SLURM_GPUS_PER_TASK SLURM_GPU_BIND SLURM_TRES_PER_TASK SLURM_TRES_BIND
fi

# --cpu-bind=none       lets the members use all the job's CPUs on their node, whatever the site's binding
# --no-kill             keeps the step when a node fails; srun does not inherit it from sbatch
# --kill-on-bad-exit=0  keeps the other tasks when one fails, whatever the site's KillOnBadExit
# --wait=0              lets them run on after the first has ended, whatever the site's WaitTime
srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none regroup run --result-dir "$results" "$@"
status=$?

# srun reports its worst task. One that was killed, stopped or cut off does not count if the others finished,
# unless its members had yet to end the job.
if grep -qsx 0 "$results"/* && ! grep -qsxE '1|2|126|127' "$results"/* &&
    ! compgen -G "$results/*.unfinished" >/dev/null; then
    status=0
fi
exit "$status"
