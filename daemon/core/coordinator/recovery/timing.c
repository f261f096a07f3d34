#include "daemon/core/coordinator/recovery/timing.h"

#include "daemon/core/coordinator/model/effects.h"

void recovery_timing_note_noticed(struct recovery_timing *timing, uint64_t now_us)
{
    if (!timing->noticed_us)
        timing->noticed_us = now_us;
}

void recovery_timing_note_fenced(struct recovery_timing *timing, uint64_t now_us)
{
    if (!timing->fenced_us)
        timing->fenced_us = now_us;
}

void recovery_timing_carry_over(const struct group_state *previous, struct group_state *group,
                                uint64_t now_us)
{
    if (!previous->timing.noticed_us || group->view->deferred)
        return;
    group->timing = previous->timing;
    if (!group->timing.decided_us)
        group->timing.decided_us = now_us;
}

void recovery_timing_start_at_rebuild(struct recovery_timing *timing, uint64_t start_us)
{
    *timing = (struct recovery_timing){.noticed_us = start_us, .fenced_us = start_us, .decided_us = start_us};
}

void recovery_timing_inherit(struct recovery_timing *timing, const struct stored_group *stored,
                             struct moment now)
{
    const Rg__View *view = stored->view;
    if (view->epoch == 1 || view->deferred || stored->recovered_epoch == view->epoch)
        return;
    recovery_timing_start_at_rebuild(timing, monotonic_us_of(stored->view_time_us, now));
}

void recovery_timing_finish(struct coordinator *coordinator, struct group_state *group)
{
    struct recovery_timing moments = group->timing;
    group->timing = (struct recovery_timing){0};
    if (!moments.noticed_us)
        return;
    Rg__Timing *timing = MESSAGE(Timing, timing, .fence_us = moments.fenced_us - moments.noticed_us,
                                 .decide_us = moments.decided_us - moments.fenced_us,
                                 .rebuild_us = coordinator->now.us - moments.decided_us);
    Rg__Recovery *recovery =
        MESSAGE(Recovery, recovery, .group = group->id, .epoch = group->epoch, .timing = timing);
    effect_propose(coordinator, ENTRY(RECOVERY, recovery, recovery));
}
