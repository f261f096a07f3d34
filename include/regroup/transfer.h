/* Copies of host memory from one member to another, which a library thread makes while the program computes.
 * They go over TCP connections of their own, so they work with any backend, and never wait for a collective.
 *
 * Make the calls below inside a round or a sync, from any thread, with the view of the whole group. Unless
 * its comment says otherwise, each gives one of these results:
 *
 *     REGROUP_OK           The transfer has started, or the wait is over.
 *     REGROUP_INTERRUPTED  A member has failed, a connection has broken, or the view's round is over.
 *     REGROUP_INVALID      No round is open, an argument is wrong, or a receive differs from its send.
 *     any other            This member is out of the group, or the group has failed.
 *
 * Inside a round, the result is safe to ignore: a failure sticks to the round, and regroup_commit returns it.
 * After a failure, the memory of a receive is undefined. A call with the view of an earlier epoch gives
 * REGROUP_INTERRUPTED at once, and leaves the open round alone.
 *
 * The library uses a transfer's memory until regroup_transfer_wait or regroup_commit has returned, or the
 * sync has ended, with any result. A begin that follows a failed round, and a leave, end that use too. The
 * exception is a commit that refuses its flags or its caller, since that leaves the round open. */
#ifndef REGROUP_TRANSFER_H
#define REGROUP_TRANSFER_H

#include <regroup/regroup.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How many of a member's transfers can be unfinished at once. One more gives REGROUP_INVALID. */
enum { REGROUP_TRANSFERS_MAX = 65536 };

/* Each starts to send or to receive the bytes at address, and does not wait. peer is another member's rank,
 * and address may be NULL if bytes is 0.
 *
 * The sends from one member to another are matched with its receives in the order in which they were started.
 * Start each receive in the round of its send, and with the same size. Otherwise the group fails, with an
 * error that names both. A transfer whose other end is never started holds up the vote until the stall
 * timeout. */
REGROUP_API regroup_result regroup_transfer_send(const regroup_view *view, const void *address, size_t bytes,
                                                 int peer);
REGROUP_API regroup_result regroup_transfer_receive(const regroup_view *view, void *address, size_t bytes,
                                                    int peer);

/* Waits for every transfer that any thread of this member has started before this call. regroup_commit does
 * so too. A send may need its receive to have started, so start the receives before waiting for the sends.
 *
 * A send has ended once the operating system has its bytes. A commit that is voted waits until the peer
 * has them, and a local commit does not. */
REGROUP_API regroup_result regroup_transfer_wait(const regroup_view *view);

/* Returns how many of this member's transfers are unfinished, at any time and without waiting. With 0, the
 * library uses the memory of none. For a NULL group it returns 0. */
REGROUP_API size_t regroup_transfers_pending(regroup_group *group);

#ifdef __cplusplus
}
#endif
#endif
