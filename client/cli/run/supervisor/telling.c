/* Each command has a connection of its own, since the daemon hangs up on one that it refuses. */
#include "client/cli/run/supervisor/telling.h"

#include "client/cli/clock.h"
#include "client/cli/query.h"
#include "client/cli/run/core/restart.h"
#include "client/cli/run/core/welcome.h"
#include "proto/envelope.h"

enum { COMMAND_TIMEOUT_MS = 2000 };

/* Returns false only if the daemon refuses the command for good. */
static bool send_command(struct run_supervisor *self, Rg__Query *command)
{
    if (self->watch.state != WATCH_FOLLOWING)
        return true;
    struct querier querier = {.channel.fd = -1, .path = self->job.launch->socket};
    bool is_sent = querier_reopen(&querier) && query_command(&querier, command, COMMAND_TIMEOUT_MS);
    bool is_refused = !is_sent && querier.failure == FAILURE_OF_REQUEST;
    querier_close(&querier);
    return !is_refused;
}

/* Returns as send_command does. */
static bool send_note(struct run_supervisor *self, Rg__TaskNote *note)
{
    Rg__Tell *tell = MESSAGE(Tell, tell, .group = (char *)self->job.config->name, .note = note);
    return send_command(self, MESSAGE(Query, query, .body_case = RG__QUERY__BODY_TELL, .tell = tell));
}

void tell_note(struct run_supervisor *self, struct note_draft *draft)
{
    struct run_job *job = &self->job;
    if (!draft->kind || job->past.notes_are_refused)
        return;
    Rg__TaskNote note = notes_complete(job, draft);
    if (!run_config_is_multi_task(job->launch)) {
        notes_receive(job, &note);
        /* The daemon counts the restart as lost time. No later launch of several tasks may take it for its
         * own. */
        if (note.kind == RG__TASK_NOTE__KIND__RESTART) {
            note.kind = RG__TASK_NOTE__KIND__RESTART_OF_ONE_TASK;
            send_note(self, &note);
        }
        /* So that a report blames no node for the members that the signal ends. */
        if (note.kind == RG__TASK_NOTE__KIND__SIGNALLED && job->group != GROUP_UNFORMED)
            send_note(self, &note);
        return;
    }
    if (send_note(self, &note))
        return;
    if (restart_is_enabled(job))
        report_notice(&self->report, "the daemons are too old to start a job of several tasks again");
    job->past.notes_are_refused = true;
}

int64_t tell_news(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    if (run_config_is_multi_task(job->launch) && self->watch.state != WATCH_FOLLOWING)
        return NEVER;
    /* The crashes go first, since the verdict may depend on them. */
    for (struct note_draft crash = notes_take_crash(job); crash.kind; crash = notes_take_crash(job))
        tell_note(self, &crash);
    struct note_draft progress = notes_take_progress(job, clock_now_ms());
    tell_note(self, &progress);
    int64_t answer_ms;
    struct note_draft answer =
        welcome_take_answer(job, self->watch.handled_sequence, clock_now_ms(), &answer_ms);
    tell_note(self, &answer);
    return earlier(answer_ms, notes_progress_ms(job));
}

/* A daemon that is too old leaves the group to its timeouts. */
void tell_failure(struct run_supervisor *self, Rg__FailGroup request)
{
    request.group = (char *)self->job.config->name;
    send_command(self,
                 MESSAGE(Query, query, .body_case = RG__QUERY__BODY_FAIL_GROUP, .fail_group = &request));
}
