/* Stand-in nodes. Each says to the voters what a daemon with eight members would, but has no members, and
 * keeps no view. */
#ifndef TESTS_BENCH_SCALE_FLEET_H
#define TESTS_BENCH_SCALE_FLEET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { FLEET_VOTERS = 3, FLEET_MEMBERS_PER_NODE = 8 };

/* What the nodes have seen, taken together. The counts of nodes leave out the lost ones. */
struct fleet_summary {
    size_t nodes;
    size_t greeted_links;    /* that are open, and on which the voter has sent a heartbeat */
    size_t closed_links;     /* so far */
    uint64_t term;           /* the latest */
    size_t attached;         /* nodes, to that term */
    int coordinator;         /* the voter of that term */
    uint32_t epoch;          /* the latest */
    size_t in_epoch;         /* nodes that have its view */
    size_t released;         /* nodes that have the release of the latest vote */
    size_t vote_messages;    /* votes sent to the coordinator and releases got from it, so far */
    size_t departed;         /* members, in all views so far */
    size_t falsely_departed; /* those of them that were alive, on a node that was not lost */
};

extern struct fleet_summary fleet;

uint64_t fleet_now_us(void);
void fleet_init(size_t count, const char *key_file, const int ports[FLEET_VOTERS]);

/* One turn: dials the links that are wanted, sends the heartbeats that are due, and answers the voters. */
void fleet_turn(void);

/* As fleet_turn, but it only answers. The heartbeats that fall due are sent by the next turn. */
void fleet_answer(void);

/* Of the nodes that are relays, or have reached theirs. */
size_t fleet_count_in_tree(void);

/* Has the next turns dial every link that is missing. */
void fleet_dial(void);

/* Each has every node send one thing: its founders' joins, the end of its build, or its vote on the next
 * round. */
void fleet_join(void);
void fleet_report_built(void);
void fleet_vote(void);

/* The node with this index reports the death of one of its members. */
void fleet_kill_member(size_t index);

/* As at a loss of power: their links fall silent, and do not end. Returns how many members they had. */
size_t fleet_lose_nodes(size_t first, size_t count);

#endif
