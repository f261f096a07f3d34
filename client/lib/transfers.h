/* A member's transfers. The application's threads start them and wait for them (transfer.c), and a thread of
 * the library's moves their bytes (transfer_thread.c) over links of its own (transfer_links.c).
 *
 * Only that thread ends a transfer, whether it has finished or its round has failed. So once none is pending,
 * nothing touches the application's memory. */
#ifndef CLIENT_LIB_TRANSFERS_H
#define CLIENT_LIB_TRANSFERS_H

#include <pthread.h>

#include "client/lib/poll_flag.h"
#include "client/lib/transfer_links.h"

struct transfers {
    /* Under the group's lock. */
    bool has_thread; /* from the first transfer on */
    pthread_t thread;
    struct poll_flag wakeup;        /* raised while the thread has something to do but move bytes */
    struct round_id round;          /* of all that are pending */
    TAILQ_HEAD(, transfer) pending; /* oldest first */
    size_t pending_count;
    uint64_t started_count;
    uint64_t abandoned_count;       /* of those that ended unfinished */
    struct transfer_queue new_ones; /* those that are pending, and on no link yet */
    uint32_t links_epoch;           /* the view that the links are for, or 0 */
    uint64_t published_round;       /* the latest in that view in which the listener's address was put */
    bool has_receipts_due;          /* some link has yet to carry a receipt, one way or the other */
    bool lacks_address;             /* some send waits for the store to tell where its peer listens */
    uint64_t seen_store_changes;    /* as of the thread's latest look for those addresses */

    /* The thread's own. */
    struct transfer_links links;
};

/* transfer.c: locked. Waits until no transfer is pending. The end of their round ends this wait too. */
void transfers_finish(regroup_group *group);

/* The same, and it also waits for the receipt of every send, unless the round can no longer commit. */
void transfers_finish_for_vote(regroup_group *group);

/* transfer_thread.c */

void transfers_init(struct transfers *transfers);

/* Locked. Does nothing if the thread has been started. It runs until the member is out. */
regroup_result transfers_start_thread(regroup_group *group);

/* Locked. Wakes the thread if it has something to do. */
void transfers_update_wakeup(regroup_group *group);

/* Unlocked, for a member that is out. Waits for the thread's end, which nothing can hold up. */
void transfers_join_thread(regroup_group *group);

#endif
