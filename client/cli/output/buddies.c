/* Folds the pairs into runs of ranks, so that a node's take one line. */
#include "client/cli/output/buddies.h"

#include <inttypes.h>
#include <stdlib.h>

#include "client/cli/errors.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/output/fold.h"
#include "client/cli/output/status_lookup.h"

enum { LINES_MAX = 8 }; /* of each list, without --all */

/* The first rank after this one whose buddy does not follow on from the one before. */
static size_t end_of_run(const Rg__GroupStatus *group, size_t first)
{
    size_t end = first + 1;
    while (end < group->n_members && status_buddy_of(group, end) == status_buddy_of(group, end - 1) + 1)
        end++;
    return end;
}

static struct fixed_text describe_run(int first, size_t count)
{
    if (count == 1)
        return text_format("%d", first);
    return text_format("%d-%d", first, first + (int)count - 1);
}

/* On one node it goes without saying. */
static void print_pairs_on_one_node(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    if (!status_spans_nodes(group))
        return;
    uint32_t *ranks = allocated(calloc(group->n_members + 1, sizeof *ranks));
    size_t count = 0;
    for (size_t rank = 0; rank < group->n_members; rank++)
        if (status_buddy_shares_node(group, rank))
            ranks[count++] = (uint32_t)rank;
    if (count > 0) {
        char *ranges = fold_ids(ranks, count, screen->all);
        screen_line(screen, "    on the same node: %s (that node's loss would fail the group)", ranges);
        free(ranges);
    }
    free(ranks);
}

void buddies_print_pairs(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    if (!status_has_buddies(group))
        return;
    screen_line(screen, "  buddies, by rank:");
    size_t first = 0;
    for (size_t lines = screen_limit(screen, group->n_members, LINES_MAX);
         lines > 0 && first < group->n_members; lines--) {
        size_t count = end_of_run(group, first) - first;
        screen_line(screen, "    %s -> %s", describe_run((int)first, count).text,
                    describe_run(status_buddy_of(group, first), count).text);
        first += count;
    }
    screen_omitted(screen, "    ranks: ", group->n_members - first);
    print_pairs_on_one_node(screen, group);
}

void buddies_print_last_copies(const struct cli_screen *screen, const Rg__GroupStatus *group)
{
    size_t room = screen_limit(screen, group->n_members, LINES_MAX);
    size_t count = 0;
    for (size_t rank = 0; rank < group->n_members; rank++) {
        const Rg__Member *member = group->members[rank];
        if (member->n_last_copies == 0)
            continue;
        count++;
        if (count > room)
            continue;
        char *ranges = fold_ids(member->last_copies, member->n_last_copies, true);
        screen_line(screen, "  last copy: only member %" PRIu32 " on %s has the state of rank %s", member->id,
                    member->node, ranges);
        free(ranges);
    }
    if (count > room)
        screen_omitted(screen, "  last copy: ", count - room);
}
