/* All that one task knows about its job: its processes, the group, and whether the job is stopping.
 *
 * The files of this folder make every decision of 'regroup run', and do no I/O. The supervisor tells them of
 * signals, of children's exits and of the daemon's events, which come in any order, and carries out the
 * actions that they return. Some facts are not events, and cost a whole status of the group. For each of
 * these a function named ..._needs_..._check says when the fact matters, so that it is asked for only
 * then. */
#ifndef CLIENT_CLI_RUN_CORE_JOB_H
#define CLIENT_CLI_RUN_CORE_JOB_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "client.pb-c.h"
#include "client/cli/exit_code.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/arrival_state.h"
#include "client/cli/run/core/goodput.h"
#include "client/cli/run/core/job_process.h"
#include "client/cli/run/core/last_step.h"
#include "client/cli/run/core/repeated_deaths.h"
#include "client/cli/run/core/roster.h"

#define NO_PROCESS UINT32_MAX

/* The group, as its events show it. */
enum job_group_state {
    GROUP_UNFORMED, /* some founders have yet to join, or the program never joins */
    GROUP_FORMED,
    GROUP_OVER, /* it has ended or failed */
};

/* How far the job has got in stopping its processes. job_stopping.c has the table. */
enum job_stop_state {
    STOP_NONE,
    STOP_GRACE,   /* the processes have until stop_deadline_ms to exit */
    STOP_KILLED,  /* they have been sent SIGKILL, which has until stop_deadline_ms to work */
    STOP_GAVE_UP, /* some have outlived that, and are not waited for */
};

/* What is known of the GPUs. gpu_placement.c has the table. */
enum job_gpu_state {
    GPUS_USE_UNKNOWN, /* gpu_count holds, but not how the members use the GPUs */
    GPUS_COUNTING,    /* gpu_count is not known yet */
    GPUS_EXCLUSIVE,   /* no newcomer can share a GPU with a member */
    GPUS_SHARED,      /* the members may share GPUs, or use none */
};

/* Whether the group needs its lost members back. respawn.c has the table. */
enum job_size_rule {
    SIZE_UNKNOWN,
    SIZE_FIXED, /* it cannot shrink, and takes newcomers */
    SIZE_MAY_SHRINK,
};

/* What has come of SIGTERM in a pod. eviction.c has the table. */
enum eviction_state {
    EVICTION_NONE,
    EVICTION_ANNOUNCED, /* it listens for the other tasks, or lets its members finish */
    EVICTION_DRAINING,
    EVICTION_DONE,    /* the job goes on, and may take this task's replacement */
    EVICTION_IS_STOP, /* the signal is taken as anywhere else */
};

struct job_eviction {
    enum eviction_state state;
    int64_t since_ms;
};

/* How a job, a task or a part of their start has ended. */
struct job_outcome {
    int code;                 /* an exit code */
    struct fixed_text reason; /* for the user */
};

#define OUTCOME_OK ((struct job_outcome){.code = CODE_OK})

static inline struct job_outcome make_outcome(int code, struct fixed_text reason)
{
    return (struct job_outcome){.code = code, .reason = reason};
}

/* What a job keeps from one start to the next. */
struct job_past {
    bool is_restartable;    /* a member has called regroup_allow_restart */
    bool notes_are_refused; /* by a daemon that is too old to pass them between tasks */
    uint64_t furthest_step; /* that the group has come to in any start */
    uint32_t restarts_used; /* of the whole job, since it last got further than that */
    struct repeated_deaths deaths;
    struct job_goodput goodput;
    uint64_t claimant; /* tells this run of the task's command from any other; 0 in a job of one task */
};

/* The group's latest loss, unless it has been rebuilt since. */
struct job_loss {
    uint32_t epoch; /* 0 if there is none */
    uint32_t member;
    struct fixed_text cause;
    bool cause_is_reason;   /* that a member gave up with, which no later loss replaces */
    bool is_of_hardware;    /* a node or a GPU has gone since the group was last rebuilt */
    bool wait_is_announced; /* shortage.c */
    int64_t away_since_ms;  /* shortage.c: since when only lost nodes could end the wait; or 0 */
};

/* restart.c: how this task has ended the start, and its wait for the verdict. */
struct start_ending {
    Rg__TaskNote__Kind kind; /* UNKNOWN, which is 0, until then */
    struct fixed_text reason;
    int64_t waiting_since_ms;
    bool knows_of_failure; /* of any task */
    int64_t proposal_ms;   /* when it is this task's turn to propose a verdict, or NEVER */
};

/* notes.c: what this task last told the others of its progress. */
struct told_progress {
    Rg__TaskNote__Kind kind;
    int64_t pause_ms, again_ms; /* until it is repeated, if need be */
};

/* welcome.c: what this task has yet to say to those that ask. */
struct owed_answers {
    uint64_t objection_to; /* the latest claimant of this task's own seat, or 0 */
    bool is_asked;
    int64_t welcome_ms; /* when it is this task's turn; 0 until that is worked out */
};

/* job_start_again keeps the first part, and begins the rest afresh. */
struct run_job {
    const struct run_config *launch; /* what was asked for, which the daemons and the result files go by */
    struct run_config *remaining;    /* the same without the tasks that are lost; NULL if none is */
    const struct run_config *config; /* whichever of those two this start runs with */
    uint32_t restarts;               /* how often the whole job has been started again */
    struct job_past past;
    struct task_roster roster;
    struct job_eviction eviction;

    struct start_ending ending;
    struct told_progress told;
    struct owed_answers owed;
    struct job_arrival arrival;
    bool start_is_stored; /* this task's note that it has BEGUN */
    bool has_lost_seat;   /* to a later run of its command */

    struct job_process *processes; /* in the order of their start, so the founders come first, by id */
    uint32_t process_count;
    uint32_t founder_count;        /* 0 in a start that this task has come back to */
    uint32_t running;              /* how many have not exited */
    uint32_t first_exited_founder; /* an index, or NO_PROCESS */
    uint32_t first_failed_founder; /* likewise, of those whose exit code was not 0 */
    uint32_t next_spare_slot;      /* the spares from this slot on have yet to be started */

    enum job_gpu_state gpu_state;
    uint32_t gpu_count; /* that a member sees; 0 if there are none, or they could not be counted */

    /* From the daemon. These cover the members of all tasks. */
    enum job_group_state group;
    enum job_size_rule size_rule;
    bool group_failed;
    struct fixed_text group_failure; /* why it did */
    bool failure_is_final;           /* its cause would only come back */
    uint32_t group_size;             /* as of its latest rebuild */
    struct job_loss loss;
    bool any_admitted;  /* a newcomer has joined */
    bool any_left;      /* there was an event of the kind "left" */
    bool any_finished;  /* a member has called regroup_leave, and so has run to its end */
    bool may_be_ending; /* a member has left, and the rest have not been seen to go on */
    struct last_step last_step;
    bool daemon_lost; /* it has been given up, so no more events come */

    /* Members on this node that have left, and whose process could not be found: behind a daemon in another
     * PID namespace, this task's own newcomers still look like spares. */
    uint32_t unmatched_leavers;

    enum job_stop_state stop;
    int64_t stop_deadline_ms;  /* NEVER in STOP_NONE */
    int stop_signal;           /* the first signal that asked the job to stop, or 0 */
    int64_t stop_signal_ms;    /* when that came */
    bool stop_signal_repeated; /* the user has asked again, and so will not wait */
    int64_t dismiss_spares_ms; /* NEVER unless only spares are left */
    bool spares_dismissed;
    int64_t all_silent_since_ms; /* NEVER unless only silent members are left */

    struct job_outcome forming_failure; /* unless its code is 0: why the group can never form */
    bool forming_failed_elsewhere;      /* that reason is the end of another task */

    /* restrictions.c. Each is empty unless a drain or a failed GPU is in the way. */
    struct fixed_text founder_refusal; /* why the daemon has refused one of this task's founders */
    struct fixed_text restriction;     /* why this task can take part in no later start */
};

/* Adds this task's founders, none of which has been started. The config must outlive the job. */
void job_init(struct run_job *job, const struct run_config *config);
void job_free(struct run_job *job);

/* After a verdict to restart that includes this task: as job_init, for the next start. */
void job_start_again(struct run_job *job);

/* In place of the first start, none of whose processes has been started: takes up the one that the welcome
 * describes. If its group runs, a newcomer is added for each founder that this task would have. */
void job_return(struct run_job *job, const Rg__TaskNote *welcome);

/* Likewise for a job that is over. Its group has ended, or has this failure, or neither. */
void job_miss_end(struct run_job *job, bool has_ended, struct fixed_text failure);

/* The other tasks go on with another in this one's place, so its processes are to go and it says no more. */
void job_lose_seat(struct run_job *job);

/* The time from a failure of the group, or a request to stop, until SIGKILL. */
int64_t job_grace_ms(const struct run_job *job);

/* Of job->loss, with the process's exit if that is this task's and says more. */
struct fixed_text job_describe_loss(const struct run_job *job);

/* Returns the index of a newcomer that is about to be started. Pointers to processes do not
 * outlast the call. */
uint32_t job_add_newcomer(struct run_job *job, uint32_t slot, uint32_t local_rank, uint32_t restarts);

/* The process of this task whose latest id this is, or NULL. */
struct job_process *job_find_by_id(const struct run_job *job, uint32_t id);

/* The latest process that was started with this pid, or NULL. */
struct job_process *job_find_by_pid(const struct run_job *job, pid_t pid);

/* Whether the group is at work, and this task can and means to follow it further. */
bool job_is_going_on(const struct run_job *job);

/* is_local: the event is about a member on this task's node. */
void job_note_event(struct run_job *job, const Rg__Event *event, bool is_local);

/* The process has got this id. It may have had another before, and may have exited since. */
void job_note_admission(const struct run_job *job, struct job_process *process, uint32_t id);

/* The process has been reaped, or could not be started. */
void job_note_exit(struct run_job *job, uint32_t index, int wait_status);

#endif
