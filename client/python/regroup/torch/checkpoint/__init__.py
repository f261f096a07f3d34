"""The checkpoints of `Steps` and `Batches`. docs/reference/checkpoints.md has the stored format.

Each member writes a *part*. Whoever then finds all the parts there adds the index and renames the folder. So
writing needs no collective, and works after the group has failed, or while the job is being stopped.

The modules, in an order for reading:

    settings, schedule    What the script has asked for, and when the next checkpoint is due.
    folder                The names on the disk, and the rename that publishes a checkpoint.
    part, chunks          One member's file, and how its bytes are cut into boxes.
    index                 What `torch.distributed.checkpoint` reads.
    writer                The thread that writes.
    finding               How the members agree on the checkpoint from which they resume.
    termination           Holds SIGTERM back until a checkpoint is written.
"""
