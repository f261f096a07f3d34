#include "daemon/core/coordinator/admission/reservations.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/param.h>

#include "daemon/core/coordinator/admission/obstacles.h"
#include "daemon/core/coordinator/admission/place_map.h"
#include "daemon/core/coordinator/model/effects.h"
#include "proto/page.h"
#include "proto/text.h"

static void reserve(const struct coordinator *coordinator, struct spare *spare,
                    const Rg__Reservation *reservation)
{
    spare->candidate.is_reserved = true;
    spare->candidate.place = reservation->place;
    spare->candidate.rank = reservation->rank;
    spare->candidate.reserved_us = coordinator->now.us;
}

void reservations_receive(const struct coordinator *coordinator, struct spare *spare, const Rg__Join *join)
{
    if (!join->reserves)
        return;
    spare->join->reserves = true;
    /* The place comes from the client, and the bound keeps sums of places from overflowing. */
    bool claims_a_place = join->reservation && join->reservation->place <= INT32_MAX;
    if (claims_a_place && !spare->candidate.is_reserved)
        reserve(coordinator, spare, join->reservation);
}

static bool may_grant(const struct coordinator *coordinator, const struct group_state *group)
{
    /* The agents have yet to repeat what the earlier coordinator granted. */
    uint64_t listened_ms = ms_elapsed_since(coordinator, coordinator->listening_since_us);
    if (group->is_inherited && listened_ms < coordinator->inputs.settings.silence_timeout_ms)
        return false;
    return group->recovery.phase == GROUP_STEADY && group_state_has_room(group) &&
           !group_state_may_be_ending(group);
}

void reservations_grant(struct coordinator *coordinator, const struct group_state *group)
{
    if (!may_grant(coordinator, group))
        return;
    struct place_map map = {0}; /* drawn only if a spare asks, since this runs on every tick */
    struct spare *spare;
    TAILQ_FOREACH (spare, &coordinator->spares, link) {
        bool asks = spare->group_id == group->id && spare->join->reserves && !spare->candidate.is_reserved;
        if (!asks || spare->is_held_back || obstacles_gpu_is_taken(coordinator, group, spare))
            continue;
        if (!map.places)
            map = place_map_create(coordinator, group);
        Rg__Reservation reservation;
        if (!place_map_take(&map, spare->candidate.node, &reservation))
            break;
        reserve(coordinator, spare, &reservation);
        effect_reply(coordinator, spare->candidate.node, spare->candidate.session_id,
                     TO_CLIENT(RESERVED, reserved, &reservation));
    }
    place_map_free(&map);
}

/* That happens only to a spare whose node was out of touch. */
static bool place_went_to_another(const struct coordinator *coordinator, const struct group_state *group,
                                  const struct spare *spare)
{
    uint32_t place = spare->candidate.place;
    const struct spare *other;
    TAILQ_FOREACH (other, &coordinator->spares, link)
        if (other != spare && spare_has_reservation(other, group->id) && other->candidate.place == place)
            return true;
    return view_rank_of_place(group->view, place) >= 0;
}

bool reservation_has_lapsed(const struct coordinator *coordinator, const struct group_state *group,
                            const struct spare *spare, char why[TEXT_BYTES_MAX])
{
    const struct spare_candidate *candidate = &spare->candidate;
    if (!candidate->is_reserved)
        return false;
    if (place_went_to_another(coordinator, group, spare)) {
        snprintf(why, TEXT_BYTES_MAX, "rank %" PRIu32 " went to another while its node was out of touch",
                 candidate->rank);
        return true;
    }

    /* As for the group's own wait for newcomers, the time does not run while a member is in a long phase. */
    uint32_t timeout_ms = group->view->settings->newcomer_timeout_ms;
    uint64_t since_us = MAX(candidate->reserved_us, group->deadlines.busy_us);
    bool is_ready = candidate->layout != LAYOUT_UNDECLARED;
    if (is_ready || ms_elapsed_since(coordinator, since_us) < timeout_ms)
        return false;
    snprintf(why, TEXT_BYTES_MAX, "it held rank %" PRIu32 " for newcomer_timeout %s, and did not begin",
             candidate->rank, duration_format(timeout_ms).text);
    return true;
}
