/* Subgroups from lists of ranks, which are opened inside a round and last at most as long as their epoch. For
 * subgroups that every view rebuilds by a rule, see regroup_split. */
#ifndef REGROUP_SUBGROUP_H
#define REGROUP_SUBGROUP_H

#include <regroup/regroup.h>

#ifdef __cplusplus
extern "C" {
#endif

/* How many subgroups a member can have. One that is closed counts until a vote has freed it. */
enum { REGROUP_SUBGROUPS_MAX = 256 };

/* Makes a communicator for count ranks of view, which is that of the whole group in an open round or sync.
 * Sets *subview to the subgroup's view, in which rank i is ranks[i], or to NULL on failure.
 *
 * The listed members, and only they, call it in the same round with the same list. A list may be in any
 * order, and may be opened more than once. The call waits for the others, and takes its turn with the
 * communicator as a collective does. So there must be one order of all the round's subgroups, in which each
 * member opens its own: if each rank of a ring first opens the pair with its next, all wait until the stall
 * timeout.
 *
 * The subgroup's view serves the backend's collectives in this round and in later ones, until it is closed or
 * the epoch ends. regroup_commit waits for them. regroup does not compare them between the members.
 *
 * A call that comes after its round has failed and closed gives REGROUP_INTERRUPTED, and spares the next.
 *
 * Returns REGROUP_INTERRUPTED if the round can no longer commit, or if the backend could not build. Returns
 * REGROUP_INVALID outside a round, inside an NCCL group, at REGROUP_SUBGROUPS_MAX, and for a list that is
 * empty, has a rank twice or out of range, or lacks the caller's. Either sticks to the round. If members are
 * found to give different lists, the group fails. If that cannot be known, they wait until the stall timeout.
 */
REGROUP_API regroup_result regroup_subgroup_open(const regroup_view *view, const int *ranks, int count,
                                                 const regroup_view **subview);

/* Ends this member's use of the subgroup, from any thread and without waiting. Its queued work goes on. The
 * communicator is freed by the next commit that is voted, since only then has every member finished with it,
 * or else by the next view. That commit waits for the freeing, which takes NCCL up to a second. So all of the
 * subgroup's members should close it in the same round, and first destroy the CUDA graphs that captured it.
 *
 * It does nothing for NULL, for a subgroup that is closed, and for one of an epoch that has ended. Do not
 * keep such a pointer for long: after 3,840 more opens it may lead to another subgroup. Returns
 * REGROUP_INVALID for a view that regroup_subgroup_open did not give. */
REGROUP_API regroup_result regroup_subgroup_close(const regroup_view *subview);

#ifdef __cplusplus
}
#endif
#endif
