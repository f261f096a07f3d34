/* What the other tasks of a job with its own cluster are doing, as told by the list of nodes.
 *
 * A task publishes its outcome by draining its node, with the outcome as the reason. That is part of the
 * cluster's state, so the voters can stay until nobody needs them, and a task that fails can say why. It does
 * so twice: when it has ended, and again once it has read the outcomes of all the others. */
#ifndef CLIENT_CLI_RUN_SUPERVISOR_TASK_STATUS_H
#define CLIENT_CLI_RUN_SUPERVISOR_TASK_STATUS_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/output/fixed_text.h"
#include "client/cli/query.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/job.h"

/* What a task has published. A later stage is the greater. */
enum task_stage {
    TASK_RUNNING,  /* nothing */
    TASK_ENDED,    /* its outcome */
    TASK_INFORMED, /* also that it needs the cluster no longer */
};

/* How a query for the list of nodes has ended. It is a result that waits to be taken, and no state. */
enum task_query_result { TASK_QUERY_NONE, TASK_QUERY_ANSWERED, TASK_QUERY_FAILED };

struct task_status {
    const struct run_job *job;
    struct querier querier;
    bool is_asking;
    enum task_stage published;     /* the latest that this task has tried to publish */
    int64_t due_ms;                /* of the answer while asking, else of the next query */
    enum task_query_result result; /* of the latest query, until task_status_take_result */

    /* From the latest answer. The counts include this task. */
    uint32_t arrived;                       /* the tasks whose daemon has been seen */
    struct fixed_text missing;              /* the names of the first few that have not arrived */
    uint32_t running;                       /* those that have neither ended nor been lost */
    uint32_t uninformed;                    /* those that are neither informed nor lost */
    uint32_t others_running;                /* as running, without this task */
    uint32_t late_running, late_uninformed; /* of those two counts: see restart_task_is_late */
    uint32_t voters;                        /* those that are up */
    bool is_voter;                          /* this task's daemon, which may have replaced a lost one */
    int own_code;                           /* that has been published with own_stage */
    enum task_stage own_stage;              /* this task's, as the others see it */
    bool own_is_drained;        /* by this task's earlier run, with an outcome or for an eviction */
    struct job_outcome failure; /* unless its code is 0: the end of a task that fails the whole job */

    int64_t late_end_ms;        /* until when this task, having ended, waits for the late ones */
    uint32_t returns;           /* the roster's count, as of which is_away holds */
    bool keeps_earlier_outcome; /* this task's earlier run has published one, and it publishes none */
    bool *is_away; /* by seat: its node is lost, or it has published its end. Also with shared daemons */

    /* For a group that has yet to form: why one task is gone, as in "gpu02 gave up: ...", or empty. */
    struct fixed_text gone_reason;
    bool gone_by_failure; /* that reason is a failure, which no later answer replaces */
};

void task_status_init(struct task_status *status, const struct run_job *job);
void task_status_close(struct task_status *status);
void task_status_free(struct task_status *status);

/* Forgets what was said of the last start. */
void task_status_start_again(struct task_status *status);

/* Call it after each change of the roster: a task that has come back is not away, whatever the last answer.
 */
void task_status_follow_roster(struct task_status *status);

/* Between two queries. It grows with the job, since every task asks and each answer lists them all. */
int64_t task_status_pause_ms(const struct run_config *config);

/* Asks when that is due, without blocking. Returns when to call it again. */
int64_t task_status_tick(struct task_status *status);

/* To poll before task_status_read. It is -1 unless an answer is awaited. */
int task_status_fd(const struct task_status *status);
void task_status_read(struct task_status *status);

/* Whether a task of this start is away. */
bool task_status_misses_a_task(const struct task_status *status);

/* TASK_QUERY_NONE if no query has ended since the last call. */
enum task_query_result task_status_take_result(struct task_status *status);

/* Waits briefly for the cluster to store it. If that fails, the others count this task as running for as long
 * as its daemon does. */
void task_status_publish(struct task_status *status, const struct job_outcome *outcome,
                         enum task_stage stage);

/* Drains this task's node for an eviction, which publishes no outcome. Returns whether that is stored. */
bool task_status_drain(struct task_status *status);

/* Likewise takes back what an earlier run of this task has published, since the drain bars its newcomers. */
void task_status_withdraw(struct task_status *status);

#endif
