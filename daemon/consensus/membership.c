/* The leader's changes of the configuration, one server at a time, and what it must know to make one. */
#include <assert.h>

#include "daemon/consensus/internal.h"

bool membership_is_committed(const struct replica *replica)
{
    return replica->committed_configuration_index == replica->journal.configuration_index;
}

/* Proposes the configuration with `coming` in the place of `leaving`. With no `leaving` that is an addition,
 * with no `coming` a removal, and with both a promotion. */
void membership_propose(struct replica *replica, const Store__Server *leaving, Store__Server *coming)
{
    /* Raft is safe only if servers change one at a time, and by a leader that has committed in its term. */
    assert(membership_is_committed(replica) && replica->leading_term != 0);

    const Store__Configuration *current = replica->journal.configuration;
    Store__Server *servers[VOTERS_MAX];
    Store__Configuration next = *current;
    next.servers = servers;
    next.n_servers = 0;
    for (size_t i = 0; i < current->n_servers; i++) {
        if (current->servers[i] != leaving)
            servers[next.n_servers++] = current->servers[i];
        else if (coming) /* a promoted server keeps its index, by which libraft knows its progress */
            servers[next.n_servers++] = coming;
    }
    if (!leaving)
        servers[next.n_servers++] = coming;
    if (leaving && !leaving->standby) {
        next.removed = leaving->name;
        next.vacant = true;
    } else if (coming && !coming->standby) {
        next.vacant = false;
    }
    Store__Entry entry = STORE__ENTRY__INIT;
    entry.body_case = STORE__ENTRY__BODY_CONFIGURATION;
    entry.configuration = &next;
    engine_submit(replica, (Store__Entry *[]){&entry}, 1);
}

/* Whether the server is up, and has stored the latest configuration. */
bool membership_has_caught_up(struct replica *replica, uint64_t id)
{
    raft_index matched;
    if (raft_match_index(&replica->raft, id, &matched) != 0)
        return false;
    return matched >= replica->journal.configuration_index && remote_is_responsive(replica, id);
}

bool membership_has_quorum_without(struct replica *replica, const Store__Server *old)
{
    const Store__Configuration *configuration = replica->journal.configuration;
    size_t ready = 0;
    for (size_t i = 0; i < configuration->n_servers; i++) {
        const Store__Server *server = configuration->servers[i];
        if (server != old && !server->standby && membership_has_caught_up(replica, server->id))
            ready++;
    }
    size_t remaining = configuration_count_voters(configuration) - 1;
    return ready > remaining / 2;
}
