/* Which nodes are lost, and what that means for their members. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/core/coordinator/internal.h"
#include "proto/text.h"

static uint64_t ms_since(const struct coordinator *coordinator, uint64_t us)
{
    return coordinator->now.us > us ? (coordinator->now.us - us) / 1000 : 0;
}

/* contact may be NULL. If nobody was heard for a while, the fault was probably at this end, and TCP resumes
 * each link in its own time. So the silence counts anew, but a flapping link gains only one timeout. */
static uint64_t silent_since_us(const struct coordinator *coordinator, const struct contact *contact)
{
    uint64_t listening_us = coordinator->listening_since_us;
    uint64_t since_us = contact && contact->heard_us > listening_us ? contact->heard_us : listening_us;
    uint64_t deaf_us = coordinator->around.roster->deaf_until_us;
    uint64_t latest_us = since_us + coordinator->around.settings.silence_timeout_ms * UINT64_C(1000);
    return deaf_us <= since_us ? since_us : deaf_us < latest_us ? deaf_us : latest_us;
}

struct absence nodes_absence(const struct coordinator *coordinator, const char *node)
{
    const struct contact *contact = roster_find(coordinator->around.roster, node);
    uint64_t since_us = coordinator->listening_since_us;
    /* A host that ended the link may be restarting its daemon. A node that had no link when this coordinator
     * began to listen needs time to dial, and may be doing the same. */
    bool graced =
        !contact || (contact->unlinked_us && (contact->was_reset || contact->unlinked_us <= since_us));
    const struct agent_settings *settings = &coordinator->around.settings;
    return (struct absence){
        .ms = ms_since(coordinator, silent_since_us(coordinator, contact)),
        .limit_ms = graced ? settings->restart_grace_ms : settings->silence_timeout_ms,
        .limit_name = graced ? "restart_grace" : "silence_timeout",
    };
}

uint64_t coordinator_last_timeout_before(const struct coordinator *coordinator, uint64_t until_us)
{
    const struct roster *roster = coordinator->around.roster;
    uint64_t timeout_us = coordinator->around.settings.silence_timeout_ms * UINT64_C(1000), last_us = 0;
    for (size_t i = 0; i < roster->count; i++) {
        uint64_t at_us = silent_since_us(coordinator, roster->contacts[i]) + timeout_us;
        if (at_us < until_us && at_us > last_us)
            last_us = at_us;
    }
    return last_us;
}

bool nodes_has_lost_link(const struct coordinator *coordinator, const char *node)
{
    const struct contact *contact = roster_find(coordinator->around.roster, node);
    return !contact || contact->unlinked_us;
}

bool nodes_are_heard_by_a_quorum(const struct coordinator *coordinator)
{
    const struct voters *voters = coordinator->around.voters;
    size_t heard = 0;
    for (size_t i = 0; i < voters->count; i++) {
        const struct contact *contact = roster_find(coordinator->around.roster, voters->list[i].name);
        heard += contact && ms_since(coordinator, contact->heard_us) <
                                coordinator->around.settings.silence_timeout_ms / 2;
    }
    /* An even count includes a voter that is being added, and has no vote yet. */
    return voters->count <= 1 || 2 * heard >= voters->count;
}

/* Nodes that fell silent together cross their limit a few beats apart, and are judged together. */
static bool a_node_is_about_to_be_lost(const struct coordinator *coordinator, const struct track *track)
{
    uint64_t margin_ms = 3 * agent_heartbeat_ms(&coordinator->around.settings) / 2;
    for (size_t i = 0; i < track->site_count; i++) {
        struct absence absence = nodes_absence(coordinator, track->sites[i].node);
        if (absence.ms < absence.limit_ms && absence.ms + margin_ms >= absence.limit_ms &&
            absence.ms > margin_ms)
            return true;
    }
    return false;
}

static void judge_seat(const struct coordinator *coordinator, struct seat *seat, const struct site *site)
{
    if (seat->rule != (site->lost ? RG__RULE__RULE_NONE : RG__RULE__RULE_NODE_LOST))
        return;
    if (!site->lost) {
        seat_accuse(seat, RG__RULE__RULE_NONE, "", NULL);
        return;
    }
    struct absence absence = nodes_absence(coordinator, site->node);
    char evidence[TEXT_BYTES_MAX];
    snprintf(evidence, sizeof evidence, "nothing came from node %s for %" PRIu64 " ms, past %s %s",
             site->node, absence.ms, absence.limit_name, duration_format(absence.limit_ms).text);
    seat_accuse(seat, RG__RULE__RULE_NODE_LOST, evidence,
                LIMIT(absence.limit_name, (uint32_t)absence.limit_ms));
}

static bool is_lost(const struct coordinator *coordinator, const struct site *site)
{
    struct absence absence = nodes_absence(coordinator, site->node);
    return absence.ms >= absence.limit_ms;
}

void nodes_judge(struct coordinator *coordinator, struct track *track)
{
    bool lost = false, returned = false;
    for (size_t i = 0; i < track->site_count; i++) {
        bool is = is_lost(coordinator, &track->sites[i]);
        lost |= is && !track->sites[i].lost;
        returned |= !is && track->sites[i].lost;
    }
    /* When one returns, the others behind the same fault are about to: all get their full time again. */
    if (returned)
        coordinator->listening_since_us = coordinator->now.us;
    else if (!lost || a_node_is_about_to_be_lost(coordinator, track))
        return;
    track->lost_sites = 0;
    for (size_t i = 0; i < track->site_count; i++)
        track->lost_sites += track->sites[i].lost = is_lost(coordinator, &track->sites[i]);
    for (size_t rank = 0; rank < track->size; rank++)
        judge_seat(coordinator, &track->findings.seats[rank],
                   track_site(track, track->view->epoch, track->view->members[rank]->node));
}
