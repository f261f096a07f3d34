/* Lost voters are replaced without an operator. */
#include "store.pb-c.h"
#include "tests/unit/voters_rig.h"

enum { REPLACE_AFTER_MS = 4 * ELECTION_MS };

static struct rig_voter *const a = &rig.daemons[A], *const b = &rig.daemons[B], *const c = &rig.daemons[C],
                               *const d = &rig.daemons[D], *const e = &rig.daemons[E];

static void set_up(void)
{
    rig_set_up();
    rig.replace_after_ms = REPLACE_AFTER_MS;
    rig.snapshot_entries = 5;
}

static void start_all(const char *letters)
{
    for (; *letters; letters++)
        start(&rig.daemons[*letters - 'a']);
}

static bool voters_are(const char *letters)
{
    if (!leader() || leader()->consensus->voters(leader()->consensus)->count != strlen(letters))
        return false;
    for (; *letters; letters++)
        if (!lists(leader(), (char[]){*letters, 0}))
            return false;
    return true;
}

/* The list does not tell a standby from a voter, nor an old id from a new, so it must also last. */
static void expect_voters(const char *letters)
{
    RUN_UNTIL(voters_are(letters));
    run_for(4 * REPLACE_AFTER_MS);
    ck_assert_msg(voters_are(letters), "the voters did not stay %s", letters);
    struct voters settled = *leader()->consensus->voters(leader()->consensus);
    run_for(REPLACE_AFTER_MS);
    ck_assert(voters_equal(&settled, leader()->consensus->voters(leader()->consensus)));
    commit(2);
}

static uint64_t cluster_of(struct rig_voter *daemon)
{
    return daemon->consensus->cluster(daemon->consensus);
}

static Store__Envelope *unpack(const struct queue_item *message)
{
    return store__envelope__unpack(NULL, message->size, message->bytes);
}

START_TEST(nothing_changes_without_the_setting)
{
    rig.replace_after_ms = 0;
    bootstrap("abc");
    start(d);
    crash(c);
    expect_voters("abc");
}
END_TEST

START_TEST(a_brief_silence_costs_no_voter)
{
    bootstrap("abc");
    start(d);
    run_for(2 * REPLACE_AFTER_MS);
    struct rig_voter *quiet = follower(1);
    quiet->isolated = true;
    run_for(REPLACE_AFTER_MS - ELECTION_MS);
    quiet->isolated = false;
    expect_voters("abc");

    crash(leader()); /* the next leader has not heard the other follower for a long time */
    RUN_UNTIL(leader());
    run_for(REPLACE_AFTER_MS - ELECTION_MS);
    ck_assert(voters_are("abc"));
}
END_TEST

START_TEST(voters_are_replaced_and_then_dropped_down_to_one)
{
    bootstrap("abcde");
    start_all("fg");
    const char *left[] = {"bcdef", "cdefg", "defg", "efg", "f"};
    for (int i = 0; i < 5; i++) {
        crash(&rig.daemons[i]);
        expect_voters(left[i]);
    }
    crash(&rig.daemons[G]);
    commit(1);
}
END_TEST

START_TEST(the_first_of_two_stays_whoever_leads)
{
    bootstrap("abc");
    leader()->consensus->hand_over(leader()->consensus, "b");
    RUN_UNTIL(leader() == b);
    crash(c);
    expect_voters("a");
    ck_assert_int_eq(count_notices(a, "a votes alone"), 1);

    uint64_t term = a->term;
    crash(a);
    start(a);
    RUN_UNTIL(a->term);
    ck_assert_uint_gt(a->term, term);

    wipe(c);
    start(c); /* with a new id, while b returns with its old one */
    expect_voters("abc");
    crash(a);
    commit(1);
}
END_TEST

START_TEST(each_voter_in_turn_comes_back_empty)
{
    bootstrap("abc");
    uint64_t cluster = cluster_of(a);
    for (int i = 0; i < 6; i++) {
        struct rig_voter *daemon = &rig.daemons[i % 3];
        wipe(daemon);
        start(daemon);
        commit(3);
        ck_assert_uint_eq(cluster_of(daemon), 0);
        expect_voters("abc");
        ck_assert_uint_eq(cluster_of(daemon), cluster);
    }
}
END_TEST

/* No initial voter can reach the cluster, and only one of them has heard of it. */
static bool parts_the_initial_voters(struct rig_voter *from, struct rig_voter *to,
                                     const struct queue_item *message)
{
    return (from <= c) != (to <= c);
}

START_TEST(empty_initial_voters_found_no_second_cluster)
{
    bootstrap("abc");
    start_all("def");
    const char *left[] = {"bcd", "cde", "def"};
    for (int i = 0; i < 3; i++) {
        crash(&rig.daemons[i]);
        expect_voters(left[i]);
    }
    rig.loses = parts_the_initial_voters;
    for (int informed = 0; informed < 3; informed++) {
        for (int i = 0; i < 3; i++)
            wipe(&rig.daemons[i]);
        rig.daemons[informed].has_heard_of_cluster = true;
        start_all("abc");
        run_for(20 * ELECTION_MS);
        ck_assert_uint_eq(cluster_of(a), 0);
        ck_assert_int_eq(count_notices(a, "other voters"), 0);
    }
}
END_TEST

static bool loses_appends_to_d(struct rig_voter *from, struct rig_voter *to, const struct queue_item *message)
{
    Store__Envelope *envelope = unpack(message);
    bool is_lost = to == d && envelope->body_case != STORE__ENVELOPE__BODY_INQUIRY;
    message_free(envelope);
    return is_lost;
}

START_TEST(a_candidate_that_cannot_be_dialled_is_passed_over)
{
    bootstrap("abc");
    start_all("de");
    rig.loses = loses_appends_to_d;
    crash(c);
    expect_voters("abe");
    ck_assert_int_eq(count_notices(leader(), "node d cannot become a voter"), 1);
    ck_assert_uint_ne(cluster_of(e), 0);
}
END_TEST

static void shrink_to_a(void)
{
    bootstrap("abc");
    wipe(c);
    expect_voters("a");
}

START_TEST(a_lone_voter_survives_losing_the_lead_during_a_promotion)
{
    shrink_to_a();
    *a->notices = '\0';
    start(c);
    RUN_UNTIL(count_notices(a, "making node b a voter"));
    a->isolated = true; /* so b never hears of it */
    RUN_UNTIL(!a->term);
    a->isolated = false;
    expect_voters("abc");
}
END_TEST

START_TEST(a_lone_voter_that_is_deposed_takes_a_new_term)
{
    shrink_to_a();
    uint64_t seen_term = a->term + 5;
    Store__AppendResult result = STORE__APPEND_RESULT__INIT;
    Store__Envelope envelope = STORE__ENVELOPE__INIT;
    /* A server that has a later term answers the first append to it like this. */
    start(c);
    RUN_UNTIL(lists(a, "b"));
    struct queue_item *append = queue_pop(&rig.network);
    Store__Envelope *sent = unpack(append);
    envelope.cluster = sent->cluster;
    envelope.sender = sent->receiver;
    envelope.receiver = sent->sender;
    envelope.term = seen_term;
    envelope.body_case = STORE__ENVELOPE__BODY_APPEND_RESULT;
    envelope.append_result = &result;
    message_free(sent);
    free(append);
    queue_clear(&rig.network);
    queue_push_message(&rig.network, B * DAEMONS + A, &envelope.base);
    RUN_UNTIL(!a->term);
    RUN_UNTIL(a->term);
    ck_assert_uint_gt(a->term, seen_term);
    expect_voters("abc");
}
END_TEST

START_TEST(an_operator_can_still_replace_a_live_voter)
{
    bootstrap("abc");
    start_all("de");
    struct rig_voter *old = follower(1);
    ck_assert_str_eq(replace(old->name, "e"), "");
    run_for(4 * REPLACE_AFTER_MS);
    ck_assert(lists(leader(), "e") && !lists(leader(), "d") && !lists(leader(), old->name));
}
END_TEST

RUN_TESTS(set_up, rig_tear_down, nothing_changes_without_the_setting, a_brief_silence_costs_no_voter,
          voters_are_replaced_and_then_dropped_down_to_one, the_first_of_two_stays_whoever_leads,
          each_voter_in_turn_comes_back_empty, empty_initial_voters_found_no_second_cluster,
          a_candidate_that_cannot_be_dialled_is_passed_over,
          a_lone_voter_survives_losing_the_lead_during_a_promotion,
          a_lone_voter_that_is_deposed_takes_a_new_term, an_operator_can_still_replace_a_live_voter)
