/* The decisions of a meeting's host: who gets a place and which rank, and when the job starts. No I/O. */
#ifndef CLIENT_CLI_RUN_MEETING_CORE_GATHERING_H
#define CLIENT_CLI_RUN_MEETING_CORE_GATHERING_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/hostlist.h"
#include "meeting.pb-c.h"

#define NO_RANK UINT32_MAX

enum {
    MEETING_VERSION = 2,
    ROLL_CALL_MS = 10000, /* for a guest to answer */
    /* The time to start may come at the deadline, and a first roll call may fail. */
    OVERTIME_MS = 2 * ROLL_CALL_MS,
    /* A script may start its next job on one node while the last is still ending on another. So a task waits
     * this long before it believes that a running job is its own, or is there to stay. */
    EARLIER_JOB_MS = 15000,
    /* For the tasks of a running job to find that its host is back, before that starts a smaller job. */
    WITNESS_TIME_MS = 3000,
};

enum gathering_state {
    GATHERING_OPEN,
    GATHERING_ROLL_CALL, /* the tasks have ranks, and some have yet to answer */
    GATHERING_STARTED,
    GATHERING_FAILED,
};

struct gathering_task {
    const Meeting__Hello *hello;
    /* The host's address as this task has reached it. Empty for those on the host's own machine. */
    char host_address[HOST_BYTES_MAX + 1];
    uint32_t rank;       /* as of the last roll call; NO_RANK for a task beyond the most */
    uint32_t unanswered; /* of its roll calls */
};

/* Set the fields down to deadline_ms, zero the rest, and add the host's own task. */
struct gathering {
    uint32_t tasks_min, tasks_max;
    int64_t last_call_ms;
    int64_t deadline_ms;

    enum gathering_state state;
    struct gathering_task **tasks; /* in the order of their arrival, so the host's is first */
    uint32_t count;
    int64_t opened_ms;
    int64_t enough_since_ms; /* while there are enough */

    uint32_t witnesses; /* tasks of this very job, which say that it runs already */
    int64_t witnessed_since_ms;
    struct fixed_text witness; /* the latest one's name */
};

enum gathering_action {
    GATHERING_WAIT,
    GATHERING_CALL_ROLL, /* of every guest that has a rank */
    GATHERING_START,
    GATHERING_GIVE_UP,
};

struct gathering_verdict {
    bool is_refused;
    Meeting__Refusal__Kind kind;
    struct fixed_text reason;
    struct gathering_task *displaced; /* the earlier holder of its rank, which the caller removes; or NULL */
};

void gathering_free(struct gathering *gathering);

/* The hello comes from outside. */
struct gathering_verdict gathering_judge(const struct gathering *gathering, const Meeting__Hello *hello);

/* The task stays the caller's, and must not move until it is removed. */
void gathering_add(struct gathering *gathering, struct gathering_task *task, int64_t now_ms);
void gathering_remove(struct gathering *gathering, const struct gathering_task *task);

void gathering_add_witness(struct gathering *gathering, const Meeting__Hello *hello, int64_t now_ms);
void gathering_remove_witness(struct gathering *gathering);

/* The host has learnt from a witness that it is itself a task of the job that runs. */
void gathering_resume(struct gathering *gathering);

/* Call it after each change, and at gathering_review_ms. */
enum gathering_action gathering_review(struct gathering *gathering, int64_t now_ms);
int64_t gathering_review_ms(const struct gathering *gathering);

/* Whether the job will start even if no more come. */
bool gathering_has_enough(const struct gathering *gathering);

/* How many tasks the job would have now. */
uint32_t gathering_size(const struct gathering *gathering);

/* What it waits for: "2 of 4 nodes have come (gpu01, gpu03)" */
struct fixed_text gathering_describe(const struct gathering *gathering);

#endif
