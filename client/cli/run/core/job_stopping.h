/* When all of a task's processes are told to stop, and when they are killed. No I/O. */
#ifndef CLIENT_CLI_RUN_CORE_JOB_STOPPING_H
#define CLIENT_CLI_RUN_CORE_JOB_STOPPING_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/core/job.h"

enum {
    KILL_WAIT_MS = 30000, /* for SIGKILL to work. A process that is stuck in a driver is then given up */
    SIGNAL_ECHO_MS = 100, /* timeout(1) sends its signal twice, which is not a second request to stop */
};

/* What the caller is to do. */
struct job_action {
    int signal;               /* to send to every running process, or 0 */
    struct fixed_text notice; /* to tell the user, or empty */
};

/* SIGUSR1 and SIGUSR2 are only passed on. Every other signal that the guard takes stops the job. */
bool signal_asks_to_stop(int number);

struct job_action job_note_signal(struct run_job *job, int number, int64_t now_ms);

/* As if that signal had come twice. */
struct job_action job_stop_at_once(struct run_job *job, int number, const char *why, int64_t now_ms);

/* Whether a founder has exited while the others may still be waiting for it to join. If so, the caller asks
 * the daemon, notes every event up to now, and passes on whether any founder is waiting. */
bool job_needs_forming_check(const struct run_job *job);
struct job_action job_note_forming(struct run_job *job, bool founders_wait, int64_t now_ms);

/* Another task is gone, so the group cannot form unless it has already. */
struct job_action job_note_task_gone(struct run_job *job, const char *why, int64_t now_ms);

/* Whether the job may be over but for frozen members, which the group waits for since it is below min_size;
 * or whether it may need a spare after a leave. If so, the caller passes on the group's status, or NULL if it
 * has none. */
bool job_needs_ending_check(const struct run_job *job);
struct job_action job_note_ending(struct run_job *job, const Rg__GroupStatus *group, int64_t now_ms);

/* Call it after every change, and at job_review_ms. */
struct job_action job_review(struct run_job *job, int64_t now_ms);
int64_t job_review_ms(const struct run_job *job);

/* Whether the processes have been sent SIGKILL. */
bool job_is_killed(const struct run_job *job);

/* Until when a task that has no member left waits for the group and for the other tasks, which may need its
 * daemon. After a signal to stop that is the end of the grace period, and a second signal ends it. */
int64_t job_wait_deadline_ms(const struct run_job *job);

#endif
