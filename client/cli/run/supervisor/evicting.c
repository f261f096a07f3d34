/* Tells the other tasks of an eviction, drains this task's node, and asks when that is done. */
#include "client/cli/run/supervisor/evicting.h"

#include <limits.h>

#include "client/cli/clock.h"
#include "client/cli/query.h"
#include "client/cli/run/core/eviction.h"
#include "client/cli/run/supervisor/telling.h"

static void drain(struct run_supervisor *self, struct querier *admin)
{
    const Rg__Nodes *nodes = query_nodes(admin);
    if (!nodes)
        return;
    loop_apply(self, eviction_note_nodes(&self->job, nodes, clock_now_ms()));
    if (eviction_is_pending(&self->job) && task_status_drain(&self->task_status))
        eviction_note_drain(&self->job);
}

static void check_drain(struct run_supervisor *self, struct querier *admin)
{
    const Rg__Blockers *blockers = query_blockers(admin, self->watch.node);
    watch_catch_up(&self->watch);
    if (blockers && eviction_needs_blockers(&self->job))
        loop_apply(self, eviction_note_blockers(&self->job, blockers, clock_now_ms()));
}

static void ask_daemon(struct run_supervisor *self,
                       void (*question)(struct run_supervisor *, struct querier *))
{
    char path[PATH_MAX];
    channel_admin_path(self->job.launch->socket, path);
    struct querier admin;
    if (querier_open(&admin, path))
        question(self, &admin);
    querier_close(&admin);
}

static void take_step(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    if (eviction_needs_note(job))
        tell_note(self, &(struct note_draft){.kind = RG__TASK_NOTE__KIND__EVICTED});
    if (eviction_needs_drain(job, clock_now_ms()))
        ask_daemon(self, drain);
    else if (eviction_needs_blockers(job))
        ask_daemon(self, check_drain);
}

int64_t evicting_tick(struct run_supervisor *self)
{
    struct run_job *job = &self->job;
    if (!eviction_is_pending(job))
        return NEVER;
    loop_apply(self, eviction_review(job, clock_now_ms()));
    if (clock_now_ms() >= self->eviction_check_ms) {
        if (self->watch.state == WATCH_FOLLOWING)
            take_step(self);
        self->eviction_check_ms = clock_now_ms() + loop_status_pause_ms(self);
    }
    return eviction_is_pending(job) ? self->eviction_check_ms : clock_now_ms();
}
