/* A member's communicators, one in each slot. All are stopped together, and built in one epoch. */
#ifndef CLIENT_LIB_COMM_SLOTS_H
#define CLIENT_LIB_COMM_SLOTS_H

#include <regroup/backend.h>

#include "client/lib/app_view.h"

enum comm_slot_stage {
    COMM_SLOT_UNOPENED, /* the backend has made no state for it */
    COMM_SLOT_EMPTY,    /* its state holds no communicator */
    COMM_SLOT_LIVE,     /* its state may hold one, even after a build that failed */
    COMM_SLOT_RELEASED, /* its communicator is being stopped, and the kernels may not have ended yet */
};

struct comm_slot {
    enum comm_slot_stage stage;
    void *state; /* the backend's */
};

/* What the backend's build pointer leads to. */
struct slot_build {
    regroup_build build; /* first, so that a build leads to this */
    regroup_group *group;
    char key_prefix[KEY_BYTES_MAX - REGROUP_KEY_MAX + 1]; /* keeps the keys of each subgroup apart */
};

/* The address to listen on for the members of this view: host if they span nodes, and otherwise loopback. */
const char *comm_host_for(const regroup_view *view, const char *host);

/* Each purpose has a token of its own, so that no connection is taken for one of another purpose. That of a
 * slot is its number. */
enum { TOKEN_FOR_TRANSFERS = 1 << 16 };
void comm_token_for(const struct app_view *view, uint64_t purpose, uint8_t token[REGROUP_TOKEN_BYTES]);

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

/* Likewise, where no build follows at once. The first ends the kernels, and the second frees everything. */
void comm_slots_interrupt(regroup_group *group, size_t first_slot);
void comm_slots_stop(regroup_group *group);

/* In a turn with the communicator: looks at the queued work of every slot, or waits for it. */
regroup_result comm_slots_probe(regroup_group *group, bool *work_is_queued);
regroup_result comm_slots_wait(regroup_group *group);

/* Frees the states, once the threads have ended. */
void comm_slots_close(regroup_group *group);

#endif
