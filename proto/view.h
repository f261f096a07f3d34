/* Questions about a view that both the library and the daemon ask. */
#ifndef PROTO_VIEW_H
#define PROTO_VIEW_H

#include <stdbool.h>

#include "view.pb-c.h"

/* How far a member or a group has come. Every commit closes a round, and most rounds are steps. */
struct round_count {
    uint64_t rounds;
    /* Those among them that were no step, such as a sync or a save. A round that sets the step makes this
     * whatever gives that step, modulo 2^64. So only rounds can be compared by size. */
    uint64_t non_step_rounds;
};

/* Of a view, or of one of its members. */
#define ROUND_COUNT_OF(counted)                                                                              \
    ((struct round_count){(counted)->step + (counted)->non_step_rounds, (counted)->non_step_rounds})

static inline uint64_t round_count_steps(struct round_count round_count)
{
    return round_count.rounds - round_count.non_step_rounds;
}

/* Whether the view has all of its parts, and within their bounds. Everything else may rely on that, so ask it
 * of each view that is received or read back. It says nothing of whether the view is true. */
bool view_is_sound(const Rg__View *view);

/* The rank of the member with this id, or -1. It takes linear time, since a spare can stand in anywhere. */
int view_rank_of(const Rg__View *view, uint32_t id);

/* The same, by the session id of its process. */
int view_rank_of_session_id(const Rg__View *view, uint64_t session_id);

/* The same, by its place, in logarithmic time. */
int view_rank_of_place(const Rg__View *view, uint32_t place);

/* NULL unless this member departed with the view. */
const Rg__Departure *view_departure_of(const Rg__View *view, uint32_t id);

/* Whether the member holds the state of the view's step. */
bool view_is_held_by(const Rg__View *view, const Rg__Member *member);

/* Whether the view starts with a sync (rule 7): some member does not hold that state, or the buddies have
 * their copies to restore. */
bool view_owes_sync(const Rg__View *view);

/* NULL if there is none of this name. */
const Rg__Split *view_split(const Rg__View *view, const char *name);

/* These two give the value that a setting of 0 stands for. */
static inline uint32_t settings_unit(const Rg__Settings *settings)
{
    return settings->unit ? settings->unit : 1;
}

static inline uint32_t settings_max_size(const Rg__Settings *settings)
{
    return settings->max_size ? settings->max_size : settings->size;
}

/* Lists of ids are kept in ascending order, which ids_contain relies on. */
void ids_sort(uint32_t *ids, size_t count);
bool ids_contain(const uint32_t *ids, size_t count, uint32_t id);

/* The lower median, or 0 if there are no values. It sorts them. */
uint32_t median_of(uint32_t *values, size_t count);

/* Whether the group ends or fails with this view. */
bool view_is_last(const Rg__View *view);

#endif
