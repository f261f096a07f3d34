/* Ties a member's connection to its place in a view: when its group forms, and after a daemon's restart. */
#include <stdio.h>

#include "daemon/core/agent/internal.h"
#include "proto/text.h"
#include "proto/view.h"

static const Rg__Bookmark *bookmark_of(const struct session *session)
{
    return session->stage == RESUMING ? session->join->bookmark : NULL;
}

static struct local *find_place(const struct agent *agent, uint32_t uid, uint64_t ticket,
                                const Rg__Join *join)
{
    const Rg__Bookmark *bookmark = join->bookmark;
    const struct crew *crew;
    LIST_FOREACH (crew, &agent->crews, link) {
        /* A deposed coordinator can be behind the member. */
        if (crew->view->uid != uid ||
            (bookmark && (bookmark->group != crew->view->group || bookmark->epoch > crew->view->epoch)))
            continue;
        for (size_t i = 0; i < crew->count; i++)
            if (crew->locals[i]->ticket == ticket && !crew->locals[i]->session &&
                (!bookmark || crew->locals[i]->id == join->member))
                return crew->locals[i];
    }
    return NULL;
}

bool binding_awaits(const struct agent *agent, uint32_t uid, const Rg__Join *join)
{
    return join->ticket && find_place(agent, uid, join->ticket, join);
}

static void bind(struct agent *agent, struct local *local, struct session *session)
{
    struct crew *crew = local->crew;
    uint32_t epoch = crew->view->epoch;
    bool resumed = session->stage == RESUMING;
    session->stage = MEMBER;
    session->local = local;
    local->session = session;
    local->beats = session->page->member_beats;
    local->heard_us = agent->now.us;
    crew->commits_locally |= session->page->commits_locally;

    struct word word = page_read(session->page);
    if (word.epoch == epoch)
        local->in_view.voted = (struct tally){word.prepared, *page_extras(session->page, word.prepared)};
    /* Rule 3: an earlier daemon may have fenced it for a coordinator that is gone. */
    if (crew->in_view.fence_ordered || word.fence_epoch >= epoch)
        crew_fence(agent, crew);
    silence_hear(agent, local); /* only now that its word is fenced, if it had to be */
    votes_count(agent, crew);

    session_send_view(agent, session, crew->view);
    if (crew->in_view.build_ordered)
        agent->effects.send_client(session->connection, TO_CLIENT(BUILD, build, EPOCH(epoch)));
    if (crew->in_view.gather_ordered)
        agent->effects.send_client(session->connection,
                                   TO_CLIENT(GATHER, gather, ROUND(epoch, crew->in_view.gather_round)));
    if (!resumed)
        return;
    crew_report(agent, crew); /* what its page declares */
    agent->effects.send_client(session->connection,
                               TO_CLIENT(RELEASE, release, ROUND(epoch, crew->in_view.released_round)));
    agent->effects.send_client(session->connection, TO_CLIENT(REPEAT, repeat, EPOCH(epoch)));
}

bool binding_try(struct agent *agent, struct session *session)
{
    struct local *local = find_place(agent, session->uid, session->ticket, session->join);
    if (local)
        bind(agent, local, session);
    return local != NULL;
}

void binding_see_view(struct agent *agent, const Rg__View *view)
{
    struct session *session;
    LIST_FOREACH (session, &agent->sessions, link) {
        if ((session->stage != FOUNDING && session->stage != RESUMING) || binding_try(agent, session))
            continue;
        const Rg__Bookmark *bookmark = bookmark_of(session);
        if (bookmark && bookmark->group == view->group && bookmark->epoch < view->epoch &&
            view->uid == session->uid && view_rank_of(view, session->join->member) < 0) {
            session->stage = OVER;
            session_send_view(agent, session, view);
        }
    }
}

void binding_dissolve(struct agent *agent, const Rg__Dissolution *dissolution)
{
    struct crew *crew = crew_find_group(agent, dissolution->group);
    struct session *session;
    LIST_FOREACH (session, &agent->sessions, link) {
        const Rg__Bookmark *bookmark = bookmark_of(session);
        if ((bookmark && bookmark->group == dissolution->group) ||
            (session->local && session->local->crew == crew)) {
            session->stage = OVER;
            agent->effects.send_client(session->connection,
                                       TO_CLIENT(REFUSAL, refusal, dissolution->refusal));
        }
    }
    if (crew)
        crew_destroy(crew);
}

static bool has_withdrawn(const struct agent *agent, uint64_t ticket)
{
    for (size_t i = 0; i < WITHDRAWN_KEPT && i < agent->withdrawn_count; i++)
        if (agent->withdrawn[i] == ticket)
            return true;
    return false;
}

bool binding_judge_the_absent(const struct agent *agent, struct crew *crew)
{
    uint32_t grace_ms = agent->settings.restart_grace_ms;
    bool accused = false;
    for (size_t i = 0; i < crew->count; i++) {
        struct local *local = crew->locals[i];
        if (local->session || local_is_gone(local))
            continue;
        if (!agent->effects.process_may_exist(local->pid)) {
            local_accuse(local, RG__RULE__RULE_DIED, "its process ended while no daemon was watching it");
            accused = true;
        } else if (has_withdrawn(agent, local->ticket)) {
            local_accuse(local, RG__RULE__RULE_DIED, "its connection closed just as it was admitted");
            accused = true;
        } else if (!local->rule && (agent->now.us - local->heard_us) / 1000 >= grace_ms) {
            char evidence[TEXT_BYTES_MAX];
            snprintf(evidence, sizeof evidence, "it did not reconnect to its daemon within restart_grace %s",
                     duration_format(grace_ms).text);
            local_accuse(local, RG__RULE__RULE_SILENT, evidence);
            local->limit = *LIMIT("restart_grace", grace_ms);
            accused = true;
        }
    }
    return accused;
}
