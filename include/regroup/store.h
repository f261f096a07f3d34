/* Keys and values that the members exchange inside an open round, such as the addresses from which another
 * library makes its connections. The daemons keep them, so no member hosts them, and they outlast a daemon's
 * restart and a change of coordinator.
 *
 * Make the calls below inside a round or a sync, with the view of the whole group. They work with any backend
 * and from any thread, and take no turn with the communicator. Each gives one of these results:
 *
 *     REGROUP_OK           It is done.
 *     REGROUP_INTERRUPTED  The round is over or cannot commit, or the view is that of an earlier epoch.
 *     REGROUP_INVALID      No round is open, an argument is wrong, or a bound is reached.
 *     any other            This member is out of the group, or the group has failed.
 *
 * A failure sticks to the view's round while that is open, and regroup_commit returns it.
 *
 * Each round has keys of its own, so a key can be used again, and no get sees the value of an earlier round.
 * A key has 1 to REGROUP_KEY_MAX bytes, and a value at most REGROUP_VALUE_MAX. */
#ifndef REGROUP_STORE_H
#define REGROUP_STORE_H

#include <regroup/backend.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How many keys a member can put in one round, and for how many it can wait at once. The few that transfers
 * and the opening of subgroups use count too. */
enum { REGROUP_STORE_PUTS_MAX = 4096, REGROUP_STORE_GETS_MAX = 1024 };

/* Copies size bytes from value, which may be NULL if size is 0, and does not wait. The key lasts at least
 * until this member's round ends, so with REGROUP_COMMIT_LOCAL a slower reader may miss it.
 *
 * A key has one value in a round. Putting another gives REGROUP_INVALID. If two members put different values,
 * a get gives either. */
REGROUP_API regroup_result regroup_store_put(const regroup_view *view, const char *key, const void *value,
                                             size_t size);

/* Waits until a member has put the key in this round. Then copies its value to value, which has room for
 * capacity bytes, and sets *size. A longer value gives REGROUP_INVALID. If nobody puts the key, the call
 * waits until the stall timeout. A daemon serves each member about 1,000 gets a second. */
REGROUP_API regroup_result regroup_store_get(const regroup_view *view, const char *key, void *value,
                                             size_t capacity, size_t *size);

#ifdef __cplusplus
}
#endif
#endif
