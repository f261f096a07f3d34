/* One process that this task starts: a founder, a spare, or the replacement of either. It is a member only
 * once the group has given it an id. No I/O. */
#ifndef CLIENT_CLI_RUN_CORE_JOB_PROCESS_H
#define CLIENT_CLI_RUN_CORE_JOB_PROCESS_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"

#define NO_ID UINT32_MAX

enum job_process_state {
    PROCESS_STARTING, /* it has a slot, and is yet to be forked */
    PROCESS_RUNNING,
    PROCESS_GRACE,  /* it is out of the group and another process needs its GPU, so it is killed at kill_ms */
    PROCESS_KILLED, /* it has been sent SIGKILL for that reason */
    PROCESS_EXITED, /* it has been reaped, or could not be started */
};

/* Whether another process is started in this one's slot. respawn.c has the table. */
enum respawn_state {
    RESPAWN_NONE,      /* nothing has been decided */
    RESPAWN_PAUSING,   /* it is lost and has exited, and its replacement is due at respawn_ms */
    RESPAWN_DONE,      /* its replacement has been added to the job */
    RESPAWN_EXHAUSTED, /* it is lost, but its slot has used up --max-restarts */
};

struct job_process {
    uint32_t slot;       /* see run_config_slots */
    uint32_t local_rank; /* its LOCAL_RANK, by which it picks a GPU */
    uint32_t restarts;   /* that its slot has used up, since the job last got further with a member in it */
    uint32_t newcomer;   /* the number in its label, as in "+1", unique over all tasks; 0 for a founder */
    pid_t pid;           /* 0 until it has been started */

    enum job_process_state state;
    int64_t kill_ms; /* in PROCESS_GRACE */
    int wait_status; /* in PROCESS_EXITED; 0 before */

    /* What the group's events have said of it. They may come before or after its exit. */
    uint32_t id;                    /* its latest in the group, or NO_ID */
    Rg__Rule excluded_by;           /* RULE_NONE, which is 0, unless it was excluded for a failure */
    Rg__Rule removed_by;            /* likewise for a removal by plan */
    bool has_left;                  /* it has called regroup_leave */
    uint64_t furthest_at_admission; /* the job's furthest step when it became a member */
    uint32_t death_epoch; /* that excluded it, while its exit has yet to show whether it crashed; else 0 */
    uint64_t death_step;  /* with death_epoch */

    enum respawn_state respawn;
    int64_t respawn_ms; /* in RESPAWN_PAUSING */
};

void job_process_set_state(struct job_process *process, enum job_process_state state);

bool job_process_has_exited(const struct job_process *process);

/* Whether the job needs it to finish: it is a member that was neither removed nor excluded. This stays true
 * after it has exited. */
bool job_process_is_active(const struct job_process *process);

/* Whether it is active, and has exited with 0. */
bool job_process_has_finished(const struct job_process *process);

/* Whether it waits for a place, or may do so since its unit was broken up. */
bool job_process_is_spare(const struct job_process *process);

/* Whether it is out of the group, but may have work of its own to finish before it is killed. */
bool job_process_deserves_grace(const struct job_process *process);

/* "member 3", "newcomer +1" */
struct fixed_text job_process_name(const struct job_process *process);

/* "member 3 exited with code 1", "member 3 did not exit" */
struct fixed_text job_process_describe_exit(const struct job_process *process);

#endif
