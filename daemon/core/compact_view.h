/* A whole view in the short form in which the nodes of a large group get it: about 3 bytes for each member,
 * where a View takes about 40. Ranks that alternate between nodes cost a name each. Every node gets every
 * member, so those bytes are most of the time that a large group takes to form.
 *
 * The compact view is the same for all nodes, and so is packed once. It leaves out the members' session ids
 * and GPU digests, which are random and cannot be shortened. Only a member's own node reads those, and it
 * gets them in an OwnMembers just before the compact view. */
#ifndef DAEMON_CORE_COMPACT_VIEW_H
#define DAEMON_CORE_COMPACT_VIEW_H

#include "peer.pb-c.h"

/* The view must be whole and have members. The caller frees the result with message_free. */
Rg__CompactView *compact_view_of(const Rg__View *view);

/* The whole view, which the caller frees with message_free; or NULL if the two do not make one. */
Rg__View *compact_view_expand(const Rg__CompactView *compact, const Rg__OwnMembers *own);

#endif
