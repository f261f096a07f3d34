/* The voters that the daemons keep links to. The list spreads from daemon to daemon, and its version says
 * which of two lists is the newer. */
#include <string.h>
#include <sys/param.h>

#include "daemon/consensus/internal.h"

/* From its highest bits down, a version holds the index of a committed configuration, the term, and a count
 * of the changes that this voter has seen since. So the list of a leader that begins a replacement outranks
 * any earlier leader's. */
enum { INDEX_SHIFT = 28, TERM_SHIFT = 8, TERM_MAX = (1 << (INDEX_SHIFT - TERM_SHIFT)) - 1 };

/* A later voter of the same name takes the place of the earlier. */
static void add_voter(struct voters *voters, const char *name, const char *address, bool is_standby)
{
    const struct voter *namesake = voters_find(voters, name);
    struct voter *voter;
    if (namesake)
        voter = &voters->list[namesake - voters->list];
    else if (voters->count < VOTERS_MAX)
        voter = &voters->list[voters->count++];
    else
        return;
    *voter = (struct voter){.is_standby = is_standby}; /* so that memcmp can compare lists */
    snprintf(voter->name, sizeof voter->name, "%s", name);
    snprintf(voter->address, sizeof voter->address, "%s", address);
}

static void list_servers(const struct replica *replica, struct voters *voters)
{
    const Store__Configuration *configuration = replica->journal.configuration;
    bool is_replacing = replace_is_under_way(replica);
    for (size_t i = 0; i < configuration->n_servers; i++) {
        const Store__Server *server = configuration->servers[i];
        if (configuration->n_servers == 1 &&
            !*server->address) /* a daemon with no peers goes by its current name */
            add_voter(voters, replica->node, server->address, false);
        else if (!server->standby || !is_replacing) /* the new voter supersedes any standby */
            add_voter(voters, server->name, server->address, server->standby);
    }
    if (is_replacing) {
        const struct voter *new_voter = &replica->replacement.new_voter;
        add_voter(voters, new_voter->name, new_voter->address, !voters_has_vote(voters, new_voter->name));
    }
}

static uint64_t lowest_version(const struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    uint64_t index = MAX(replica->committed_configuration_index, journal->snapshot->configuration_index);
    uint64_t term = MIN(journal->term, TERM_MAX);
    return index << INDEX_SHIFT | term << TERM_SHIFT;
}

const struct voters *voter_list_get(struct replica *replica)
{
    const struct journal *journal = &replica->journal;
    struct voters *current = &replica->voter_list;
    if (!replica->voter_list_is_stale || !journal->configuration)
        return current;
    /* Until a new voter's log has reached its own addition, its settings are more recent than its log. */
    if (current->version == 0 && !configuration_find(journal->configuration, journal->identity->id))
        return current;

    /* A list tells others that a cluster exists, which a crash must not undo. */
    if (current->version == 0 && replica->replace_after_ms > 0 && !journal_hard_state_is_stored(journal))
        return current;

    struct voters fresh = {.version = current->version};
    list_servers(replica, &fresh);
    if (memcmp(fresh.list, current->list, sizeof fresh.list) != 0)
        fresh.version++;
    fresh.version = MAX(fresh.version, lowest_version(replica));
    *current = fresh;
    replica->voter_list_is_stale = false;
    return current;
}
