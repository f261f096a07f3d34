/* The bootstrap, elections, replication and snapshots among several voters. */
#include "store.pb-c.h"
#include "tests/unit/voters_rig.h"

static struct rig_voter *const a = &rig.daemons[A], *const b = &rig.daemons[B], *const c = &rig.daemons[C];

static uint64_t cluster_of(struct rig_voter *daemon)
{
    return daemon->consensus->cluster(daemon->consensus);
}

static Store__Envelope__BodyCase kind_of(const struct queue_item *message)
{
    Store__Envelope *envelope = store__envelope__unpack(NULL, message->size, message->bytes);
    Store__Envelope__BodyCase kind = envelope->body_case;
    message_free(envelope);
    return kind;
}

START_TEST(a_cluster_needs_all_its_initial_voters)
{
    set_initial_voters("abc");
    start(a);
    start(b);
    run_for(20 * ELECTION_MS);
    ck_assert(!leader() && cluster_of(a) == 0);
    ck_assert_uint_eq(a->consensus->voters(a->consensus)->version, 0);
    start(c);
    commit(1);
    ck_assert(cluster_of(a) != 0 && cluster_of(a) == cluster_of(b) && cluster_of(a) == cluster_of(c));
    ck_assert_uint_gt(a->consensus->voters(a->consensus)->version, 0);
}
END_TEST

START_TEST(a_slow_initial_voter_joins_without_the_first)
{
    rig.snapshot_entries = 4;
    set_initial_voters("abc");
    start(c);
    start(b);
    start(a);
    RUN_UNTIL(cluster_of(a));
    crash(c);
    commit(10);
    crash(a);
    start(c);
    RUN_UNTIL(c->applied.count == 10);
    commit(1);
}
END_TEST

START_TEST(initial_voters_that_disagree_say_so)
{
    set_initial_voters("abc");
    start(a);
    start(b);
    set_initial_voters("acd");
    start(c);
    run_for(20 * ELECTION_MS);
    ck_assert(!leader());
    ck_assert_int_eq(count_notices(a, "node c was given other voters"), 1);
}
END_TEST

START_TEST(commits_wait_for_no_timer)
{
    bootstrap("abc");
    for (int round = 0; round < 60; round++) {
        if (round == 20)
            crash(follower(1));
        /* Long enough for libraft to count it as slow. */
        follower(2)->isolated = round % 4 == 0;
        run_for(ELECTION_MS / 2);
        follower(2)->isolated = false;
        run_for(ELECTION_MS / 5 + draw(ELECTION_MS));
        propose(leader());
        deliver_all();
        ck_assert_uint_eq(leader()->applied.count, round + 1);
    }
}
END_TEST

START_TEST(a_leader_without_a_quorum_resigns_and_is_overruled)
{
    bootstrap("abc");
    commit(2);
    struct rig_voter *old = leader();
    old->isolated = true;
    uint64_t cut_us = rig.now_us;
    propose(old);
    RUN_UNTIL(!old->term);
    ck_assert_uint_le(rig.now_us - cut_us, 2000 * ELECTION_MS);
    commit(2);
    uint64_t term = leader()->term;
    run_for(20 * ELECTION_MS);
    old->isolated = false;
    RUN_UNTIL(old->applied.count == 4);
    ck_assert_uint_eq(leader()->term, term);
}
END_TEST

START_TEST(a_vote_is_stored_before_it_is_sent)
{
    bootstrap("abc");
    struct rig_voter *slow = follower(1);
    crash(leader());
    slow->disk->at_once = false;
    RUN_UNTIL(memory_disk_pending(slow->disk));
    for (uint64_t end_us = rig.now_us + 10000 * ELECTION_MS; rig.now_us < end_us; take_turn())
        for (const struct queue_item *message = rig.network.first; message; message = message->next)
            REQUIRE(&rig.daemons[message->tag / DAEMONS] != slow);
    slow->disk->at_once = true;
    memory_disk_finish(slow->disk);
    advance(slow);
    commit(1);
}
END_TEST

static void reset_link(struct rig_voter *daemon, const struct rig_voter *other)
{
    daemon->consensus->reset(daemon->consensus, other->name);
    advance(daemon);
}

START_TEST(a_leader_whose_links_are_reset_is_replaced_in_no_time)
{
    bootstrap("abc");
    for (int round = 0; round < 24; round++) {
        commit(1);
        run_for(2 * ELECTION_MS);
        struct rig_voter *old = leader(), *first = follower(1 + round % 2), *second = follower(2 - round % 2);
        if (round / 2 % 3) { /* one of them has the shorter log */
            follower(round / 2 % 3)->isolated = true;
            commit(1);
            deliver_all();
            first->isolated = false;
            second->isolated = false;
        }
        crash(old);
        reset_link(first, old);
        if (round < 12)
            deliver_all();
        reset_link(second, old);
        deliver_all();
        /* The last in line waits a heartbeat for one with a short log that has not asked yet. */
        if (!leader())
            run_for(ELECTION_MS / 5);
        ck_assert_msg(leader(), "round %d", round);
        start(old);
    }
}
END_TEST

START_TEST(a_flapping_link_deposes_nobody)
{
    bootstrap("abcde");
    struct rig_voter *healthy = leader();
    uint64_t term = healthy->term;
    for (int round = 0; round < 40; round++) {
        struct rig_voter *flapping = follower(1 + round / 10);
        reset_link(flapping, healthy);
        reset_link(healthy, flapping);
        reset_link(follower(1 + (round + 1) % 4), flapping);
        run_for(draw(ELECTION_MS));
        commit(1);
    }
    ck_assert(leader() == healthy && healthy->term == term);
}
END_TEST

static bool loses_all_but_pre_votes(struct rig_voter *from, struct rig_voter *to,
                                    const struct queue_item *message)
{
    Store__Envelope *envelope = store__envelope__unpack(NULL, message->size, message->bytes);
    bool lost =
        envelope->body_case == STORE__ENVELOPE__BODY_REQUEST_VOTE && !envelope->request_vote->pre_vote;
    message_free(envelope);
    return lost;
}

START_TEST(the_best_log_wins_from_an_old_term)
{
    bootstrap("abc");
    struct rig_voter *old = leader(), *third = follower(1);
    old->isolated = true;
    propose(old);
    rig.loses = loses_all_but_pre_votes;
    run_for(20 * ELECTION_MS);
    rig.loses = NULL;
    crash(third);
    queue_clear(&rig.network);
    /* Restarted, the other asks only for pre-votes, which carry no term that counts. */
    for (struct rig_voter *daemon = a; daemon <= c; daemon++)
        if (daemon != third) {
            crash(daemon);
            start(daemon);
        }
    RUN_UNTIL(old->term && old->applied.count == 1);
}
END_TEST

static bool loses_acknowledgements(struct rig_voter *from, struct rig_voter *to,
                                   const struct queue_item *message)
{
    return from == follower(1);
}

START_TEST(a_follower_that_compacted_unheard_is_not_stuck)
{
    bootstrap("abc");
    commit(1);
    struct rig_voter *unheard = follower(1);
    crash(unheard);
    rig.snapshot_entries = 4;
    start(unheard);
    RUN_UNTIL(unheard->applied.count == 1);
    commit(1);
    deliver_all();
    rig.loses = loses_acknowledgements;
    commit(20);
    run_for(3 * ELECTION_MS);
    rig.loses = NULL;
    uint64_t term = leader()->term;
    crash(follower(2));
    commit(1);
    ck_assert_uint_eq(leader()->term, term);
}
END_TEST

static unsigned chunks;

static bool loses_second_chunk(struct rig_voter *from, struct rig_voter *to, const struct queue_item *message)
{
    if (kind_of(message) != STORE__ENVELOPE__BODY_CHUNK)
        return false;
    chunks++;
    return chunks == 2;
}

START_TEST(a_follower_catches_up_from_a_snapshot_in_chunks)
{
    rig.snapshot_entries = 8;
    rig.snapshot_padding = 5 << 19;
    bootstrap("abc");
    struct rig_voter *behind = follower(1);
    crash(behind);
    commit(10);
    rig.loses = loses_second_chunk;
    start(behind);
    RUN_UNTIL(behind->applied.count == 10);
    ck_assert_uint_eq(behind->restores, 1);
    ck_assert_uint_eq(chunks, 4);

    crash(behind);
    start(behind);
    crash(follower(2));
    commit(1);
}
END_TEST

static bool loses_chunks(struct rig_voter *from, struct rig_voter *to, const struct queue_item *message)
{
    bool is_chunk = kind_of(message) == STORE__ENVELOPE__BODY_CHUNK;
    if (is_chunk)
        chunks++;
    return is_chunk;
}

START_TEST(a_lost_snapshot_is_followed_by_the_next)
{
    rig.snapshot_entries = 4;
    bootstrap("abc");
    struct rig_voter *behind = follower(1);
    crash(behind);
    commit(10);
    chunks = 0;
    rig.loses = loses_chunks;
    start(behind);
    RUN_UNTIL(chunks > 0);
    commit(10);
    rig.loses = NULL;
    run_for(3 * ELECTION_MS);
    ck_assert_uint_eq(behind->applied.count, 20);
}
END_TEST

START_TEST(the_largest_entry_is_replicated)
{
    bootstrap("ab");
    propose_sized(leader(), CONSENSUS_ENTRY_BYTES_MAX);
    RUN_UNTIL(follower(1)->applied.count == 1);
}
END_TEST

START_TEST(a_full_disk_acknowledges_nothing)
{
    bootstrap("abc");
    struct rig_voter *full = follower(1), *first = leader();
    crash(follower(2));
    full->disk->full = true;
    propose(first);
    run_for(20 * ELECTION_MS);
    ck_assert_uint_eq(rig.history_count, 0);
    ck_assert_int_eq(count_notices(full, "cannot write to memory"), 1);
    full->disk->full = false;
    RUN_UNTIL(full->applied.count == 1 && first->applied.count == 1);
}
END_TEST

START_TEST(a_leader_with_a_full_disk_gives_way)
{
    bootstrap("abc");
    struct rig_voter *full = leader();
    full->disk->full = true;
    propose(full);
    RUN_UNTIL(leader() && leader() != full);
    commit(3);
    full->disk->full = false;
    RUN_UNTIL(full->applied.count == rig.history_count);
}
END_TEST

START_TEST(a_wiped_voter_never_votes)
{
    bootstrap("abc");
    crash(c);
    commit(3);
    crash(b);
    wipe(a);
    start(a);
    start(c);
    run_for(50 * ELECTION_MS);
    ck_assert(!leader() && cluster_of(a) == 0);
    ck_assert_int_eq(count_notices(a, "lost its state"), 1);
    assert_contains(a->notices, "regroup voter replace a a=");
    start(b);
    RUN_UNTIL(c->applied.count == 3);
    ck_assert_uint_eq(a->applied.count, 0);
}
END_TEST

START_TEST(another_cluster_is_ignored)
{
    bootstrap("abc");
    uint64_t first = cluster_of(c);
    crash(c);
    struct memory_disk *kept = c->disk;
    c->disk = memory_disk_create(true);
    wipe(a);
    wipe(b);
    queue_clear(&rig.network);
    rig.highest_term = 0;
    bootstrap("abc");
    ck_assert_uint_ne(cluster_of(c), first);
    crash(c);
    memory_disk_destroy(c->disk);
    c->disk = kept;
    start(c);
    commit(3);
    run_for(20 * ELECTION_MS);
    ck_assert_uint_eq(c->applied.count, 0);
    ck_assert_int_eq(count_notices(c, "another cluster"), 1);
    ck_assert_int_eq(count_notices(leader(), "another cluster"), 1);
    assert_contains(replace("c", "c"), "state of another cluster");
}
END_TEST

static void hand_over(struct rig_voter *from, const char *to)
{
    from->consensus->hand_over(from->consensus, to);
    advance(from);
}

START_TEST(a_leader_hands_over_in_no_time)
{
    bootstrap("abcde");
    for (int turn = 1; turn <= 4; turn++) {
        struct rig_voter *old = leader(), *successor = follower(turn);
        uint64_t before = rig.history_count, start_us = rig.now_us;
        propose(old); /* the successor must get this first */
        hand_over(old, successor->name);
        propose(old); /* and this must not keep it behind */
        RUN_UNTIL(leader() == successor && !old->term);
        ck_assert_uint_eq(rig.now_us, start_us);
        ck_assert_uint_eq(successor->applied.count, before + 1);
        commit(1);
        run_for(ELECTION_MS);
    }
}
END_TEST

static bool loses_timeout_now(struct rig_voter *from, struct rig_voter *to, const struct queue_item *message)
{
    return kind_of(message) == STORE__ENVELOPE__BODY_TIMEOUT_NOW;
}

START_TEST(a_failed_hand_over_loses_no_proposal)
{
    bootstrap("abc");
    struct rig_voter *old = leader();
    uint64_t term = old->term;
    rig.loses = loses_timeout_now;
    hand_over(old, follower(1)->name);
    propose(old);
    run_for(ELECTION_MS * 3 / 2);
    ck_assert(old->term == term && old->applied.count == 1);

    struct rig_voter *silent = follower(1);
    crash(silent);
    run_for(2 * ELECTION_MS);
    const char *unfit[] = {silent->name, old->name, "g"};
    for (unsigned i = 0; i < 3; i++) {
        hand_over(old, unfit[i]);
        propose(old);
        deliver_all();
        ck_assert(old->term == term && old->applied.count == 2 + i);
    }
}
END_TEST

RUN_TESTS(rig_set_up, rig_tear_down, a_cluster_needs_all_its_initial_voters,
          a_slow_initial_voter_joins_without_the_first, initial_voters_that_disagree_say_so,
          commits_wait_for_no_timer, a_leader_without_a_quorum_resigns_and_is_overruled,
          a_vote_is_stored_before_it_is_sent, a_leader_whose_links_are_reset_is_replaced_in_no_time,
          a_flapping_link_deposes_nobody, the_best_log_wins_from_an_old_term,
          a_follower_that_compacted_unheard_is_not_stuck, a_follower_catches_up_from_a_snapshot_in_chunks,
          a_lost_snapshot_is_followed_by_the_next, the_largest_entry_is_replicated,
          a_full_disk_acknowledges_nothing, a_leader_with_a_full_disk_gives_way, a_wiped_voter_never_votes,
          another_cluster_is_ignored, a_leader_hands_over_in_no_time, a_failed_hand_over_loses_no_proposal)
