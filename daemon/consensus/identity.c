/* Raft knows a voter by a random id, which is made with its state and lost with it. So a daemon that has
 * forgotten its votes can never vote again under its old id. This file makes that id, and keeps a daemon from
 * starting on a state that is not its own. */
#include <string.h>

#include "daemon/consensus/internal.h"

static bool check_stored_identity(const struct replica *replica, char error[TEXT_BYTES_MAX])
{
    const struct journal *journal = &replica->journal;
    const Store__Configuration *configuration = journal->configuration;
    const struct voters *given = &replica->initial_voters;
    const char *location = journal->disk->location;
    bool is_alone = given->count == 1 && voters_find(given, replica->node);
    /* A cluster that has lost all its voters but one is still a cluster of several. */
    const Store__Configuration *initial = journal->identity->initial_configuration;
    bool was_alone = configuration && configuration->n_servers == 1 && !(initial && initial->n_servers > 1);
    const char *lone_address = was_alone ? configuration->servers[0]->address : "";

    /* A daemon with no peers has no address. Nobody else knows its name, which may change with the host's. */
    bool had_no_peers = was_alone && !*lone_address;
    if (!had_no_peers && strcmp(journal->identity->node, replica->node) != 0) {
        snprintf(error, TEXT_BYTES_MAX, "the state in %s belongs to node %s, and this node is %s", location,
                 journal->identity->node, replica->node);
        return false;
    }
    bool is_same_lone_voter = is_alone && strcmp(lone_address, given->list[0].address) == 0;
    if (was_alone && !is_same_lone_voter) {
        snprintf(error, TEXT_BYTES_MAX,
                 "the state in %s is that of a lone voter%s%s, but other voters are given. To begin a new "
                 "cluster, move the folder away",
                 location, *lone_address ? " at " : "", lone_address);
        return false;
    }
    if (configuration && !was_alone && is_alone) {
        snprintf(
            error, TEXT_BYTES_MAX,
            "the state in %s belongs to a cluster of several voters, but this daemon is started as a lone "
            "voter. Give the voters, or move the folder away",
            location);
        return false;
    }
    return true;
}

bool identity_establish(struct replica *replica, char error[TEXT_BYTES_MAX])
{
    if (replica->journal.identity)
        return check_stored_identity(replica, error);
    Store__Identity identity = STORE__IDENTITY__INIT;
    identity.node = replica->node;
    identity.id = replica->seed;
    if (identity.id == 0) /* which stands for no server */
        identity.id = 1;
    journal_set_identity(&replica->journal, &identity);
    return true;
}
