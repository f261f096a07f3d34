"""`main` and `Steps`: after a failure all members call the function again, and resume from copies in memory.

The copy of the state at the top of step k travels to the buddy during step k, and that step's vote makes it
*safe*. Until then the copy before it stays. So a member has at most four: two of its own, and two of its
*ward*, the rank whose buddy it is.

The modules, in an order for reading:

    main, calls, steps        The calls of the function, and the commits within one.
    keeper, host_copy         The safe copies, which outlive the calls, and the sync that hands them on.
    given, data_loaders       The objects that the script gave, as things with a state_dict.
    placements                Which part of each tensor each rank keeps.
    copier                    When to copy.
    capture, copy_in_flight   From the objects into host memory, and on to the buddy.
    resume                    A call's resume, up to the end of its first step.
    restore, resharding       From the copies into the objects, at the same size and at another.
    checkpoints, loop_end     From the copies to the disk, and back.
    resume_check              Finds state that the script has and did not give.
    observer, variables       What it goes by.
"""
