/* Moves a member's progress from its page into the record, and between the record and a report. */
#include "daemon/core/member_progress.h"

static struct round_count count_of(struct page *page, uint64_t round)
{
    return (struct round_count){.rounds = round, .non_step_rounds = *page_non_step_rounds(page, round)};
}

bool member_progress_fence(struct page *page, uint32_t epoch, struct member_progress *progress)
{
    struct commit_state seen;
    bool is_fenced = page_fence(page, epoch, &seen);

    /* The rest is read after the fence, when the member can no longer move on to another round. */
    *progress = (struct member_progress){
        .epoch = seen.epoch,
        .committed = count_of(page, seen.committed),
        .prepared = count_of(page, seen.prepared),
        .intact_epoch = page->intact_epoch,
        .stopped_epoch = page->stopped_epoch,
        .dropped_state = page->dropped_epoch == epoch,
    };
    return is_fenced;
}

uint64_t member_progress_committed_step(struct page *page)
{
    struct round_count committed = count_of(page, page_read(page).committed);
    return committed.rounds > committed.non_step_rounds ? round_count_steps(committed) : 0;
}

void member_progress_write(const struct member_progress *progress, Rg__MemberReport *report)
{
    report->epoch = progress->epoch;
    report->committed = progress->committed.rounds;
    report->committed_non_step_rounds = progress->committed.non_step_rounds;
    report->prepared = progress->prepared.rounds;
    report->prepared_non_step_rounds = progress->prepared.non_step_rounds;
    report->intact_epoch = progress->intact_epoch;
    report->stopped_epoch = progress->stopped_epoch;
    report->dropped_state = progress->dropped_state;
}

struct member_progress member_progress_read(const Rg__MemberReport *report)
{
    return (struct member_progress){
        .epoch = report->epoch,
        .committed = {.rounds = report->committed, .non_step_rounds = report->committed_non_step_rounds},
        .prepared = {.rounds = report->prepared, .non_step_rounds = report->prepared_non_step_rounds},
        .intact_epoch = report->intact_epoch,
        .stopped_epoch = report->stopped_epoch,
        .dropped_state = report->dropped_state,
    };
}
