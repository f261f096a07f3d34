/* Hands the lead to another voter, as in section 3.10 of Ongaro's thesis. The leader holds back its proposals
 * until the successor has the whole log, and then tells it to stand at once. If the lead has not moved after
 * an election timeout, the leader goes on with what it held back.
 *
 * libraft's RAFT_TRANSFER would do the same, but refuses every entry meanwhile, a change of voters too. */
#include "daemon/consensus/internal.h"

void hand_over_begin(struct replica *replica, const char *voter)
{
    if (!replica->leading_term || hand_over_is_under_way(replica))
        return;
    const Store__Server *server = configuration_find_voter(replica->journal.configuration, voter);
    if (server && server->id != replica->journal.identity->id)
        replica->hand_over = (struct hand_over){.term = replica->leading_term, .successor = server->id};
}

bool hand_over_is_under_way(const struct replica *replica)
{
    return replica->hand_over.term != 0 && replica->hand_over.term == replica->leading_term;
}

static void send_timeout_now(struct replica *replica, const Store__Server *successor)
{
    const struct journal *journal = &replica->journal;
    Store__TimeoutNow order = STORE__TIMEOUT_NOW__INIT;
    order.last_index = journal_last_index(journal);
    order.last_term = journal_term_at(journal, order.last_index);
    Store__Envelope envelope = STORE__ENVELOPE__INIT;
    envelope.term = journal->term;
    envelope.body_case = STORE__ENVELOPE__BODY_TIMEOUT_NOW;
    envelope.timeout_now = &order;
    transport_send(replica, successor->name, successor->id, &envelope);
}

/* It needs no timer, since a leader advances at every heartbeat. */
void hand_over_advance(struct replica *replica)
{
    struct hand_over *hand_over = &replica->hand_over;
    if (!hand_over_is_under_way(replica))
        return;
    if (hand_over->end_ms == 0)
        hand_over->end_ms = replica->now_ms + replica->election_ms;
    const Store__Server *successor = configuration_find(replica->journal.configuration, hand_over->successor);
    if (!successor || !remote_is_responsive(replica, successor->id) || replica->now_ms >= hand_over->end_ms) {
        *hand_over = (struct hand_over){0};
        return;
    }
    raft_index matched;
    bool has_whole_log = raft_match_index(&replica->raft, successor->id, &matched) == 0 &&
                         matched == journal_last_index(&replica->journal);
    if (has_whole_log && replica->now_ms >= hand_over->next_order_ms) {
        hand_over->next_order_ms = replica->now_ms + replica->heartbeat_ms;
        send_timeout_now(replica, successor);
    }
}
