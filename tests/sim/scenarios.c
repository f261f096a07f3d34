/* The shortest ways in which the job goes wrong without one of its rules. Three members, each on a plain
 * node of its own, follow a script; then the job must run to its end. */
#include <string.h>

#include "daemon/core/node/link_review.h"
#include "tests/sim/ledger.h"

enum { VOTERS = 3, PATIENCE_MS = 5 * SILENCE_MS };

#define RUN_UNTIL(condition)                                                                                 \
    do {                                                                                                     \
        for (uint64_t until_us = world.now_us + PATIENCE_MS * MS; !(condition) && world_turn(until_us);)     \
            continue;                                                                                        \
        if (!(condition)) {                                                                                  \
            violation("the script waited in vain for %s", #condition);                                       \
            return;                                                                                          \
        }                                                                                                    \
    } while (0)

static struct worker *const a = &sim.workers[0], *const b = &sim.workers[1], *const c = &sim.workers[2];
static struct worker *const newcomer = &sim.workers[3];

static void park(struct worker *worker, enum application_stage stage)
{
    worker->application.parked_at = 1U << stage;
}

static void resume(struct worker *worker)
{
    worker->application.parked_at = 0;
    worker->deafness = 0;
    worker_wake(worker);
    wires_wake();
}

static bool is_at(const struct worker *worker, enum application_stage stage)
{
    return worker->application.stage == stage;
}

static bool is_built(const struct worker *worker)
{
    return worker->member.build.stage == MEMBER_BUILD_DONE;
}

static bool is_fenced_for(struct worker *worker, uint32_t epoch)
{
    return page_read(&worker->page).fence_epoch >= epoch;
}

/* No view is committed while the disks stall. */
static void stall_disks(bool stall)
{
    for (int i = 0; i < VOTERS; i++) {
        sim.daemons[i].disk_stalls = stall;
        daemon_wake(&sim.daemons[i]);
    }
}

static void pass_ms(uint64_t ms)
{
    run_for(ms * MS);
}

/* The last member votes after its fence has said that it did not. */
static void commit_while_fenced(void)
{
    park(c, COMMITTING);
    RUN_UNTIL(is_at(a, VOTING) && is_at(b, VOTING) && is_at(c, COMMITTING));
    pass_ms(5);
    stall_disks(true);
    worker_kill(b);
    RUN_UNTIL(is_fenced_for(c, 1));
    resume(c);
    pass_ms(20);
    stall_disks(false);
}

/* A member dies in a round that is no step, which the others have finished. */
static void naive_side_effect(void)
{
    sim.setup.has_non_step_rounds = true;
    RUN_UNTIL(b->state.rounds == 2);
    park(b, COMMITTING);
    RUN_UNTIL(a->state.rounds == 2 && is_at(a, VOTING) && c->state.rounds == 2 && is_at(c, VOTING));
    worker_kill(b);
}

/* The first rank of a group that cannot shrink dies, and its replacement comes later. */
static void newcomer_ranks_last(void)
{
    RUN_UNTIL(member_step(&a->member) == 1);
    worker_kill(a);
    RUN_UNTIL(ledger.epoch == 2);
    worker_start(b->home)->application.reserves = true;
}

/* A member installs epoch 2 only after it has been fenced for that epoch. */
static void install_lowers_fence(void)
{
    a->deafness = 1;
    worker_kill(b);
    RUN_UNTIL(ledger.epoch == 2);
    stall_disks(true);
    worker_kill(c);
    RUN_UNTIL(is_fenced_for(a, 2));
    resume(a);
    RUN_UNTIL(member_view(&a->member)->epoch == 2);
    pass_ms(20);
    stall_disks(false);
}

/* Epoch 2 refuses a member's vote, which is still in its commit state when epoch 3 is decided. */
static void stale_commit_state(void)
{
    park(b, COMMITTING);
    RUN_UNTIL(is_at(a, VOTING) && is_at(b, COMMITTING));
    a->deafness = 1;
    worker_kill(c);
    RUN_UNTIL(ledger.epoch == 2);
    worker_kill(b);
    RUN_UNTIL(ledger.epoch == 3);
    resume(a);
}

/* The coordinator dies after its fence, and its reason for the fence goes with it. */
static void ignore_found_fence(void)
{
    struct sim_daemon *coordinator = run_coordinator();
    coordinator->cuts[b->home->index] = 1;
    RUN_UNTIL(is_fenced_for(c, 1));
    daemon_crash(coordinator);
    coordinator->cuts[b->home->index] = 0;
}

/* An abort releases the application with garbage, and it votes only once the next view is built. */
static void vote_in_later_epoch(void)
{
    park(a, COMMITTING);
    park(b, COMPUTING);
    RUN_UNTIL(is_at(a, SYNCHRONIZING));
    worker_kill(b);
    worker_kill(c);
    RUN_UNTIL(a->backend.kernel == GARBAGE && member_view(&a->member)->n_members == 1 && is_built(a));
    resume(a);
}

/* A member goes at a step's boundary while another is already in the next collective. */
static void decide_without_fence(void)
{
    RUN_UNTIL(member_step(&b->member) == 1);
    park(b, BEGINNING);
    RUN_UNTIL(member_step(&a->member) == 1 && is_at(a, SYNCHRONIZING));
    b->application.quits = true;
    resume(b);
}

/* A leave times out, and no view follows, while another member is in a collective. */
static void abort_on_give_up(void)
{
    park(b, BEGINNING);
    RUN_UNTIL(is_at(a, SYNCHRONIZING));
    daemon_crash(b->home);
    b->application.quits = true;
    resume(b);
    RUN_UNTIL(!b->is_alive);
    daemon_start(b->home);
}

/* No rule's counterexample: each node reports its own member silent, and the group must wait. */
static void suspended(void)
{
    for (struct worker *worker = a; worker <= c; worker++) {
        worker->process.pauses = 1;
        pass_ms(SILENCE_MS / 20);
    }
    pass_ms(3 * SILENCE_MS);
    for (struct worker *worker = a; worker <= c; worker++) {
        worker->process.pauses = 0;
        resume(worker);
        pass_ms(SILENCE_MS / 20);
    }
}

/* One member commits locally and goes on, while the others wait for its vote. */
static void local_commit_not_counted(void)
{
    c->application.commits_locally = true;
    RUN_UNTIL(member_step(&c->member) == 1);
}

/* Two members are left, and a newcomer that has yet to do its part in the sync. */
static void admit_newcomer(void)
{
    worker_start(c->home);
    RUN_UNTIL(member_is_enrolled(&newcomer->member) && newcomer->page.layout);
    park(newcomer, COMMITTING);
    pass_ms(5);
    worker_kill(c);
    RUN_UNTIL(ledger_is_survivor(newcomer));
}

/* A sync is fenced when its source has prepared it and its receiver has not. */
static void naive_sync(void)
{
    admit_newcomer();
    RUN_UNTIL(is_at(newcomer, COMMITTING) && is_at(a, VOTING) && a->member.round.is_sync);
    worker_kill(b);
    RUN_UNTIL(ledger.epoch == 3);
    resume(newcomer);
}

/* The holders go before the newcomer has the state. */
static void no_holder(void)
{
    admit_newcomer();
    worker_kill(a);
    worker_kill(b);
    resume(newcomer);
    RUN_UNTIL(ledger.is_over);
}

/* A member leaves with a local commit that the others have yet to make. */
static void leave_never_held(void)
{
    park(b, COMMITTING);
    park(c, COMMITTING);
    RUN_UNTIL(member_step(&a->member) == 1);
    a->application.quits = true;
    pass_ms(50);
    resume(b);
    resume(c);
    RUN_UNTIL(!a->is_alive);
}

/* A member leaves in place of a sync, in which the others wait for it. */
static void leave_always_held(void)
{
    park(b, BEGINNING);
    admit_newcomer();
    resume(newcomer);
    RUN_UNTIL(member_view(&b->member)->epoch == 2);
    b->application.quits = true;
    resume(b);
}

/* The only member that is ahead dies once the one behind it has begun to overwrite its state. */
static void overwritten_state_counts(void)
{
    park(b, COMMITTING);
    RUN_UNTIL(member_step(&a->member) == 1);
    worker_kill(c);
    RUN_UNTIL(ledger.epoch == 2);
    park(a, BEGINNING);
    resume(b);
    RUN_UNTIL(!b->state.is_whole);
    worker_kill(a);
    RUN_UNTIL(ledger.is_over);
}

/* A member is evicted while another is in a collective. */
static void no_quiesce(void)
{
    sim.is_calm = true;
    park(b, COMPUTING);
    RUN_UNTIL(is_at(a, SYNCHRONIZING));
    operator_evict(c->home, 2, false);
    pass_ms(50);
    resume(b);
}

/* In the scripts with buddies, a keeps the copy of c, b that of a, and c that of b. */

/* A newcomer's sync is cut short by the death of the member that alone has the state for it. */
static void copies_count_before_sync(void)
{
    admit_newcomer();
    park(newcomer, COMPUTING);
    RUN_UNTIL(is_at(newcomer, COMPUTING));
    worker_kill(a);
    resume(newcomer);
    RUN_UNTIL(ledger.is_over);
}

/* A member and its new buddy die in their sync, which the others have prepared. */
static void sync_never_undone(void)
{
    worker_start(&sim.daemons[0]);
    park(newcomer, COMMITTING);
    RUN_UNTIL(ledger.epoch == 2 && is_at(newcomer, COMMITTING) && is_at(a, VOTING) && is_at(c, VOTING));
    worker_kill(b);
    worker_kill(newcomer);
}

/* Likewise, but the two that die have committed the sync, and the survivors have yet to hear of it. */
static void sync_committed_by_the_dead(void)
{
    worker_start(&sim.daemons[0]);
    park(newcomer, COMMITTING);
    RUN_UNTIL(ledger.epoch == 2 && is_at(newcomer, COMMITTING) && is_at(a, VOTING) && is_at(c, VOTING));
    struct sim_daemon *coordinator = run_coordinator();
    a->home->cuts[coordinator->index] = 1;
    c->home->cuts[coordinator->index] = 1;
    resume(newcomer);
    RUN_UNTIL(ledger.views[2].agreed);
    worker_kill(b);
    worker_kill(newcomer);
    daemon_crash(coordinator);
    RUN_UNTIL(ledger.epoch == 3);
    a->home->cuts[coordinator->index] = 0;
    c->home->cuts[coordinator->index] = 0;
    daemon_start(coordinator);
}

/* The only voter's own link flaps while three nodes are down. They come back with a clean record. */
static void absent_nodes_accuse_nobody(void)
{
    struct sim_daemon *voter = &sim.daemons[0];
    const int absent[] = {1, 2, VOTERS + 1}; /* the daemons that have no member */
    for (struct worker *worker = a; worker <= c; worker++)
        park(worker, BEGINNING);
    for (size_t i = 0; i < sizeof absent / sizeof *absent; i++)
        daemon_crash(&sim.daemons[absent[i]]);
    for (int turn = 1; turn <= 10; turn++) {
        int is_down = turn % 2;
        for (struct worker *worker = a; worker <= c; worker++) {
            voter->cuts[worker->home->index] = is_down;
            worker->home->cuts[voter->index] = is_down;
        }
        wires_wake();
        pass_ms(SILENCE_MS / 2);
    }
    for (size_t i = 0; i < sizeof absent / sizeof *absent; i++)
        daemon_start(&sim.daemons[absent[i]]);
    pass_ms(SILENCE_MS);
    for (struct worker *worker = a; worker <= c; worker++) {
        const char *name = worker->home->process.name;
        REQUIRE(!*node_table_find(&voter->node->known_nodes, name)->degraded,
                "blame needs evidence: node %s counts as degraded", name);
        resume(worker);
    }
}

/* While the group waits for a replacement, the buddy dies too. */
static void lost_copy_ignored(void)
{
    worker_kill(a);
    RUN_UNTIL(ledger.epoch == 2);
    worker_kill(b);
    RUN_UNTIL(ledger.is_over);
}

/* The node of a and b is drained. */
static void drain_a_pair(void)
{
    sim.is_calm = true;
    operator_drain(c->home, a->home, false, false);
    RUN_UNTIL(ledger.drained);
}

/* Two nodes come to have two members each. */
static void grow_on_the_last_node(void)
{
    worker_start(c->home);
    RUN_UNTIL(ledger.epoch == 2);
}

/* In the scripts with a tree, the node of a is the relay, and those of b and c are its leaves. */

/* Stops at a moment when the tree stands, a has voted, and b and c are about to. */
static void hold_the_leaves(void)
{
    RUN_UNTIL(member_step(&b->member) == 1 && member_step(&c->member) == 1);
    park(b, COMMITTING);
    park(c, COMMITTING);
    RUN_UNTIL(is_at(a, VOTING) && is_at(b, COMMITTING) && is_at(c, COMMITTING));
    RUN_UNTIL(relay_links_relay_of(b->home) && relay_links_relay_of(c->home));
    pass_ms(5);
}

static void cut_from_the_relay(struct worker *leaf)
{
    leaf->home->tree.cuts[a->home->index] = 1;
    a->home->tree.cuts[leaf->home->index] = 1;
}

/* A relay that fails costs two heartbeats, or three if a tick comes early, and no view. */
static void resume_and_require_the_step(void)
{
    uint64_t step = member_step(&a->member);
    resume(b);
    resume(c);
    pass_ms(3 * SILENCE_MS / 10);
    for (struct worker *worker = a; worker <= c; worker++)
        REQUIRE(member_step(&worker->member) > step && ledger.epoch == 1,
                "bounded delay: %s has not committed its step", worker->process.name);
}

/* One leaf votes, and the other has yet to when the relay's own member dies. */
static void relay_votes_early(void)
{
    hold_the_leaves();
    resume(b);
    pass_ms(20);
    worker_kill(a);
    RUN_UNTIL(ledger.epoch == 2);
    resume(c);
}

/* The relay falls silent before the leaves' votes reach it. */
static void leaf_waits_for_ever(void)
{
    hold_the_leaves();
    cut_from_the_relay(b);
    cut_from_the_relay(c);
    resume_and_require_the_step();
}

/* One leaf goes direct, and the relay, which holds the other's vote, does not hear of that. */
static void relay_waits_for_ever(void)
{
    hold_the_leaves();
    cut_from_the_relay(b);
    resume_and_require_the_step();
}

/* A leaf's vote gets through, and its release does not. */
static void release_not_repeated(void)
{
    hold_the_leaves();
    b->home->tree.cuts[a->home->index] = 1;
    resume_and_require_the_step();
}

/* A leaf votes and then loses the relay, which names it in the vote that it sends later. */
static void lost_leaf_still_served(void)
{
    hold_the_leaves();
    resume(b);
    pass_ms(5);
    cut_from_the_relay(b);
    RUN_UNTIL(!relay_links_relay_of(b->home));
    pass_ms(5);
    resume_and_require_the_step();
}

/* No leaf can reach the first relay, so another takes its place. */
static void relay_never_replaced(void)
{
    cut_from_the_relay(b);
    cut_from_the_relay(c);
    RUN_UNTIL(c->home->tree.release_count > 0);
}

static const struct scenario {
    const char *name;
    void (*script)(void);
    enum sim_commits commits;
    bool loses_its_state;
    bool cannot_shrink;
    bool has_room; /* for a fourth member */
    bool buddies;
    bool shares_a_node; /* a and b do */
    bool has_a_tree;
    bool has_one_voter;
} scenarios[] = {
    {.name = "commit_while_fenced", .script = commit_while_fenced},
    {.name = "install_lowers_fence", .script = install_lowers_fence},
    {.name = "stale_commit_state", .script = stale_commit_state},
    {.name = "ignore_found_fence", .script = ignore_found_fence},
    {.name = "vote_in_later_epoch", .script = vote_in_later_epoch},
    {.name = "decide_without_fence", .script = decide_without_fence},
    {.name = "abort_on_give_up", .script = abort_on_give_up},
    {.name = "suspended", .script = suspended},
    {.name = "local_commit_not_counted", .script = local_commit_not_counted, .commits = MIXED_BY_MEMBER},
    {.name = "naive_sync", .script = naive_sync},
    {.name = "no_holder", .script = no_holder, .loses_its_state = true},
    {.name = "leave_never_held", .script = leave_never_held, .commits = ALL_LOCAL},
    {.name = "leave_always_held", .script = leave_always_held},
    {.name = "overwritten_state_counts",
     .script = overwritten_state_counts,
     .commits = ALL_LOCAL,
     .loses_its_state = true},
    {.name = "no_quiesce", .script = no_quiesce},
    {.name = "naive_side_effect", .script = naive_side_effect},
    {.name = "newcomer_ranks_last", .script = newcomer_ranks_last, .cannot_shrink = true},
    {.name = "copies_count_before_sync",
     .script = copies_count_before_sync,
     .buddies = true,
     .loses_its_state = true},
    {.name = "sync_never_undone", .script = sync_never_undone, .buddies = true, .has_room = true},
    {.name = "sync_committed_by_the_dead",
     .script = sync_committed_by_the_dead,
     .buddies = true,
     .has_room = true},
    {.name = "absent_nodes_accuse_nobody",
     .script = absent_nodes_accuse_nobody,
     .shares_a_node = true,
     .has_one_voter = true},
    {.name = "lost_copy_ignored",
     .script = lost_copy_ignored,
     .buddies = true,
     .cannot_shrink = true,
     .loses_its_state = true},
    {.name = "removal_takes_last_copy", .script = drain_a_pair, .buddies = true, .shares_a_node = true},
    {.name = "removal_never_staged", .script = drain_a_pair, .buddies = true, .shares_a_node = true},
    {.name = "buddy_on_own_node",
     .script = grow_on_the_last_node,
     .buddies = true,
     .shares_a_node = true,
     .has_room = true},
    {.name = "relay_votes_early", .script = relay_votes_early, .has_a_tree = true},
    {.name = "leaf_waits_for_ever", .script = leaf_waits_for_ever, .has_a_tree = true},
    {.name = "relay_waits_for_ever", .script = relay_waits_for_ever, .has_a_tree = true},
    {.name = "release_not_repeated", .script = release_not_repeated, .has_a_tree = true},
    {.name = "lost_leaf_still_served", .script = lost_leaf_still_served, .has_a_tree = true},
    {.name = "relay_never_replaced", .script = relay_never_replaced, .has_a_tree = true},
};

/* The script starts with every member built and about to begin its first step. */
static void play(const struct scenario *scenario)
{
    run_start(
        &(struct sim_setup){.voters = scenario->has_one_voter ? 1 : VOTERS,
                            .daemons = VOTERS + 3,
                            .relay_from = scenario->has_a_tree ? 3 : 0,
                            .founders = 3,
                            .homes = {VOTERS, scenario->shares_a_node ? VOTERS : VOTERS + 1, VOTERS + 2},
                            .min_size = scenario->cannot_shrink ? 3 : 1,
                            .max_size = scenario->has_room ? 4 : 3,
                            .buddies = scenario->buddies,
                            .unit = 1,
                            .state = LAYOUT_PROTECTED,
                            .commits = scenario->commits,
                            .rebuild = RG__REBUILD__REBUILD_INIT,
                            .latency_us = 100,
                            .disk_us = 100,
                            .compute_us = 10 * MS});
    for (struct worker *worker = a; worker <= c; worker++)
        park(worker, BEGINNING);
    RUN_UNTIL(is_built(a) && is_built(b) && is_built(c));
    for (struct worker *worker = a; worker <= c; worker++)
        resume(worker);
    scenario->script();
    run_to_the_end();
    REQUIRE((totals.finished == 0) == scenario->loses_its_state,
            "no progress: the job did not end as it should");
}

bool scenario_run(const char *name)
{
    for (size_t i = 0; i < sizeof scenarios / sizeof *scenarios; i++) {
        if (strcmp(scenarios[i].name, name) == 0) {
            play(&scenarios[i]);
            return true;
        }
    }
    return false;
}
