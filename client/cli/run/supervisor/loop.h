/* The supervisor's state, and the one place where it waits for whatever happens next. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_LOOP_H
#define CLIENT_CLI_RUN_SUPERVISOR_LOOP_H

#include <poll.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/job.h"
#include "client/cli/run/core/job_stopping.h"
#include "client/cli/run/output/report.h"
#include "client/cli/run/process/fork_server.h"
#include "client/cli/run/process/members.h"
#include "client/cli/run/process/private_daemon.h"
#include "client/cli/run/supervisor/group_watch.h"
#include "client/cli/run/supervisor/task_status.h"

struct run_supervisor {
    struct run_job job;
    struct run_report report;
    struct member_slots members;
    struct fork_server fork_server;
    struct private_daemon daemon;
    struct group_watch watch;
    struct task_status task_status;

    int guard_fd;           /* brings the user's signals; -1 once the guard is dead */
    int children_fd;        /* a signalfd for SIGCHLD */
    struct pollfd *sources; /* see enum loop_source */
    size_t next_output;     /* the first to be read, so that each gets its turn behind a slow reader */

    int64_t status_check_ms;         /* the earliest time for the next forming or ending check */
    int64_t size_check_ms;           /* likewise for the size check */
    int64_t shortage_check_ms;       /* and for the shortage check */
    int64_t eviction_check_ms;       /* and for the next step of an eviction */
    uint32_t reported_death_changes; /* the count at which the daemon was last told of repeated deaths */
    bool is_seated;                  /* the other tasks take this one for theirs, and wait for its outcome */
    bool awaits_imports;             /* the fork server's, before the first members start */
    bool has_undead_processes;       /* some have outlived SIGKILL */
    pid_t gpu_counter;               /* the child of gpu_count.h; 0 if there is none, or it has been reaped */
    int64_t gpu_count_deadline_ms;
};

/* The supervisor must stay where it is until loop_free. */
void loop_init(struct run_supervisor *self, const struct run_config *config, int guard_fd);
void loop_free(struct run_supervisor *self);

/* Call it after job_start_again or job_return. */
void loop_start_again(struct run_supervisor *self);

/* The guard dies only if it is killed. The job is then cleaned up at once. */
bool loop_guard_is_alive(const struct run_supervisor *self);

/* Whether to go on waiting for the group or for other tasks. False once the daemon is given up, or the user
 * wants the job gone. */
bool loop_may_wait(const struct run_supervisor *self);

/* Between two queries for the group's status. */
int64_t loop_status_pause_ms(const struct run_supervisor *self);

void loop_apply(struct run_supervisor *self, struct job_action action);

/* Waits for anything to happen, until the deadline at most, and notes it in the job. */
void loop_run_once(struct run_supervisor *self, int64_t deadline_ms);

/* Writes the rest of the output. Waits for a slow reader as any program would, but not once the user wants
 * the job gone. */
void loop_flush_output(struct run_supervisor *self);

#endif
