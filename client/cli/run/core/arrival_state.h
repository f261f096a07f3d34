/* What arrival.c keeps in the job. */
#ifndef CLIENT_CLI_RUN_CORE_ARRIVAL_STATE_H
#define CLIENT_CLI_RUN_CORE_ARRIVAL_STATE_H

#include <stdbool.h>
#include <stdint.h>

#include "client.pb-c.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/core/last_step.h"
#include "client/cli/run/core/launches.h"

/* arrival.c has the table. */
enum arrival_state {
    ARRIVAL_FOUNDS,    /* it is a task of the job's first start */
    ARRIVAL_READING,   /* it reads what has happened under the job's name so far */
    ARRIVAL_GATHERING, /* the job has yet to start, and it waits until every task is ready */
    ARRIVAL_ASKING,    /* the job may have started without it */
    ARRIVAL_RETURNED,  /* it has taken its seat in a job that had started */
    ARRIVAL_TOO_LATE,  /* the job is over, and the job's record says how */
    ARRIVAL_REFUSED,   /* the name is another launch's, or the seat a living task's */
};

/* The latest group of the job's name. */
enum arrival_group { ARRIVAL_SAW_NONE, ARRIVAL_SAW_RUNNING, ARRIVAL_SAW_END, ARRIVAL_SAW_FAILURE };

struct job_arrival {
    enum arrival_state state;

    /* From the events. */
    enum arrival_group group;
    struct fixed_text failure; /* with ARRIVAL_SAW_FAILURE */
    struct last_step last_step;
    uint64_t changed_sequence; /* of the latest event that outdates a welcome */
    bool has_history;          /* a job of this name has got past its launch */
    bool may_have_missed_end;  /* as far as the events show, this task was lost in that job */
    bool has_told_end;         /* this task has told the others of its end in that job's last start */
    bool *is_heard;            /* by seat: it is ready; or, beside shared daemons, it asks too */
    uint32_t heard;
    struct launch_history launches;
    bool launch_is_under_way; /* the welcome of a task whose founders run has made this one a founder */

    Rg__TaskNote *welcome;    /* the latest, while it holds; or NULL */
    bool was_welcomed;        /* ever */
    bool is_question_stored;  /* so the seat's holder can object */
    int64_t objection_end_ms; /* NEVER until then */
    int64_t unanswered_ms;    /* since when a group has run, and none of its tasks has answered; or NEVER */
    bool old_voter_is_gone;   /* the cluster has been seen without a voter of this task's name */
    int64_t mending_end_ms;   /* of the wait for the voters; NEVER until that begins */
    Rg__TaskNote__Kind told;
    int64_t pause_ms, again_ms; /* until that is repeated */
};

#endif
