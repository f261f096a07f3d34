/* A member's communicators, one in each slot. All are stopped together. Those of the group and its splits are
 * built for each view, and those of listed subgroups when the application opens them. */
#ifndef CLIENT_LIB_COMM_SLOTS_H
#define CLIENT_LIB_COMM_SLOTS_H

#include <regroup/backend.h>
#include <regroup/subgroup.h>

#include "client/core/state.h"
#include "client/lib/app_view.h"

/* The listed subgroups have the slots after those of a view. */
enum { FIRST_LISTED_SLOT = COMM_SLOTS_MAX, ALL_SLOTS_MAX = FIRST_LISTED_SLOT + REGROUP_SUBGROUPS_MAX };

enum comm_slot_stage {
    COMM_SLOT_UNOPENED, /* the backend has made no state for it */
    COMM_SLOT_EMPTY,    /* its state holds no communicator */
    COMM_SLOT_BUILDING, /* a build has its state, so no other thread may touch that */
    COMM_SLOT_LIVE,     /* its state may hold one, even after a build that failed */
    COMM_SLOT_RELEASED, /* its communicator is being stopped, and the kernels may not have ended yet */
    COMM_SLOT_DRAINED,  /* the kernels have ended, and the backend may still be freeing */
};

struct comm_slot {
    _Atomic enum comm_slot_stage stage; /* the builder reads it to interrupt, also beside the opener */
    void *state;                        /* the backend's */

    /* Only for a listed subgroup's. */
    const regroup_view *view; /* while the slot is live */
    bool is_used;             /* by an operation of the open round */
};

/* What the backend's build pointer leads to. */
struct slot_build {
    regroup_build build; /* first, so that a build leads to this */
    regroup_group *group;
    struct round_id round; /* in which a listed subgroup is opened; all zeros on the builder thread */
    char key_prefix[KEY_BYTES_MAX - REGROUP_KEY_MAX + 1]; /* keeps the keys of each subgroup apart */
};

/* The address to listen on for the members of this view: host if they span nodes, and otherwise loopback. */
const char *comm_host_for(const regroup_view *view, const char *host);

/* Each purpose has a token of its own, so that no connection is taken for one of another purpose. That of a
 * slot is its number. */
enum { TOKEN_FOR_TRANSFERS = 1 << 16 };
void comm_token_for(const struct app_view *view, uint64_t purpose, uint8_t token[REGROUP_TOKEN_BYTES]);

/* The request to build afresh for these members of the view, but for its token and its key prefix. It points
 * to host. */
struct slot_build comm_describe_fresh_build(regroup_group *group, const struct app_view *view,
                                            const regroup_view *members, const char *host);

/* All of the rest are unlocked. */

/* Has the backend make the slot's state, unless it has one. */
regroup_result comm_slot_open(regroup_group *group, size_t slot);

/* On the builder thread, once a later view is stored (rule 5). previous is the latest view that was built, or
 * NULL. The first ends the kernels in the way that suits the coming build, and the second gives next its
 * communicators. */
void comm_slots_interrupt_for(regroup_group *group, const struct app_view *previous,
                              const struct app_view *next, const char *host);
regroup_result comm_slots_build(regroup_group *group, const struct app_view *previous, struct app_view *next,
                                const char *host);

/* Likewise, where no build follows at once. The first ends the kernels. The second lets the backend start to
 * free what the first has ended, and the third frees everything. */
void comm_slots_interrupt(regroup_group *group, size_t first_slot);
void comm_slots_start_freeing(regroup_group *group);
void comm_slots_stop(regroup_group *group);

/* On the opener thread: gives a listed subgroup's view its communicator. */
regroup_result comm_slot_build_listed(regroup_group *group, size_t slot, const struct slot_build *request,
                                      regroup_view *view);

/* On the builder thread, between two rounds of this view: frees listed subgroups that no member uses any
 * more. */
regroup_result comm_slots_free_listed(regroup_group *group, const struct app_view *view, const size_t *slots,
                                      size_t count);

/* In a turn with the communicator: looks at the queued work of every slot, or waits for it. */
regroup_result comm_slots_probe(regroup_group *group, bool *work_is_queued);
regroup_result comm_slots_wait(regroup_group *group);

/* Frees the states, once the threads have ended. */
void comm_slots_close(regroup_group *group);

#endif
