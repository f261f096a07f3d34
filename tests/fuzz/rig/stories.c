/* The seeds: what honest jobs and operators do. */
#include <string.h>

#include "tests/fuzz/rig/rig.h"

#define TELL(script, ...)                                                                                    \
    add_steps(script, (struct step[]){__VA_ARGS__}, sizeof(struct step[]){__VA_ARGS__} / sizeof(struct step))

enum { FIRST = 0, LAST = DAEMONS - 1, ASKER = ADMIN - 1 };

/* The steps point into it. */
static uint8_t payloads[SCRIPT_BYTES_MAX];
static size_t payloads_used;

static uint8_t *room_for(size_t size)
{
    REQUIRE(payloads_used + size <= sizeof payloads);
    payloads_used += size;
    return payloads + payloads_used - size;
}

static void add_steps(struct script *script, const struct step *steps, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        struct step step = steps[i];
        step.payload = memcpy(room_for(step.size), step.payload, step.size);
        script_add(script, step);
    }
}

static struct step saying(uint8_t client, const Rg__ToDaemon *message)
{
    uint8_t *bytes = room_for(rg__to_daemon__get_packed_size(message));
    return (struct step){
        .verb = TO_DAEMON, .who = client, .size = rg__to_daemon__pack(message, bytes), .payload = bytes};
}

static void connect_asker(struct script *script, uint8_t client)
{
    Rg__Hello *hello =
        MESSAGE(Hello, hello, .oldest_version = PROTOCOL_VERSION, .newest_version = PROTOCOL_VERSION);
    TELL(script, STEP(CONNECT, client, LAST), saying(client, TO_DAEMON(HELLO, hello, hello)));
}

#define ASK(script, client, which, field, type, lower, ...)                                                  \
    script_add(script, saying(client, TO_DAEMON(QUERY, query,                                                \
                                                MESSAGE(Query, query, .body_case = RG__QUERY__BODY_##which,  \
                                                        .field = MESSAGE(type, lower, __VA_ARGS__)))))

static void form_trio(struct script *script)
{
    TELL(script, STEP(JOIN, 0, FIRST, 0, TRIO), STEP(JOIN, 1, LAST, 1, TRIO), STEP(JOIN, 2, LAST, 2, TRIO),
         STEP(ADVANCE, 0, 0));
}

static void a_member_dies_and_a_newcomer_takes_its_place(struct script *script)
{
    form_trio(script);
    TELL(script, STEP(ACT, 1, USE_RENDEZVOUS, 0), STEP(ACT, 2, USE_RENDEZVOUS, 1), STEP(ACT, 0, VOTE),
         STEP(ACT, 2, DIE), STEP(JOIN, 3, LAST, 0, NEWCOMER), STEP(ADVANCE, 2, 0), STEP(ACT, 0, LEAVE),
         STEP(ADVANCE, 1, 0));
}

static void a_job_splits_and_shrinks(struct script *script)
{
    form_trio(script);
    TELL(script, STEP(ACT, 1, SPLIT, 0), STEP(ADVANCE, 1, 0), STEP(ACT, 1, SHRINK, 16 + 2),
         STEP(ADVANCE, 1, 0), STEP(ACT, 0, SHRINK, 2), STEP(ADVANCE, 1, 0), STEP(ACT, 1, FAIL_STEP),
         STEP(ACT, 1, RESIGN));
}

static void a_unit_breaks_up(struct script *script)
{
    for (uint8_t id = 0; id < 4; id++)
        TELL(script, STEP(JOIN, id, id < 2 ? FIRST : LAST, id, TWO_UNITS));
    TELL(script, STEP(ADVANCE, 0, 0), STEP(ACT, 3, FREEZE_OR_THAW), STEP(PASS, 12, 0), STEP(ADVANCE, 0, 0),
         STEP(JOIN, 4, LAST, 0, NEWCOMER), STEP(ADVANCE, 2, 0));
}

static void daemons_restart_amid_local_commits(struct script *script)
{
    form_trio(script);
    TELL(script, STEP(ACT, 1, COMMIT_LOCALLY), STEP(ACT, 1, COMMIT_LOCALLY), STEP(ACT, 0, VOTE),
         STEP(MISHAP, LAST, RESTART), STEP(PASS, 0, 0), STEP(MISHAP, FIRST, RESTART), STEP(PASS, 5, 0),
         STEP(ACT, 0, FAIL_NEXT_BUILD), STEP(ACT, 2, DIE), STEP(ADVANCE, 1, 0));
}

static void a_member_hangs_while_a_user_watches(struct script *script)
{
    form_trio(script);
    TELL(script, STEP(ACT, 0, ENTER_COLLECTIVE), STEP(ACT, 1, ENTER_COLLECTIVE), STEP(PASS, 11, 0));
    connect_asker(script, ASKER);
    ASK(script, ASKER, STATUS, status, StatusQuery, status_query, .group = "job");
    ASK(script, ASKER, NODES, nodes, NodesQuery, nodes_query, .counts_all_users = true);
    TELL(script, STEP(PASS, 11, 0));
    ASK(script, ASKER, EVENTS, events, EventsQuery, events_query, .group = "job", .wait = true);
    ASK(script, ASKER, EVICT, evict, Evict, evict, .group = "job", .member = 1);
}

/* One voter misses enough entries to need a snapshot. */
static void an_operator_tends_the_cluster(struct script *script)
{
    form_trio(script);
    TELL(script, STEP(MISHAP, 2, STOP_OR_GO), STEP(CUT, LINK(0, 2, 0), 0), STEP(CUT, LINK(1, 2, 0), 0),
         STEP(MISHAP, 2, rig.topology < THREE_VOTERS_AND_PLAIN_NODE ? STOP_OR_GO : SLOW_OR_QUICK_DISK),
         STEP(MISHAP, LAST, GPU_FAULT));
    connect_asker(script, ADMIN);
    ASK(script, ADMIN, CLEAR_GPU, clear_gpu, ClearGpu, clear_gpu,
        .node = rig.daemons[rig.daemon_count - 1].name, .gpu = GPU);
    for (int i = 0; i < 9; i++)
        ASK(script, ADMIN, DRAIN, drain, DrainNode, drain_node, .node = "a", .reason = "repair",
            .undo = i % 2);
    ASK(script, ADMIN, DRAIN_CHECK, drain_check, DrainQuery, drain_query, .node = "a");
    TELL(script, STEP(MISHAP, 2, RESTART), STEP(PASS, 4, 0));
    connect_asker(script, ADMIN);
    ASK(script, ADMIN, REPLACE_VOTER, replace_voter, ReplaceVoter, replace_voter, .old_name = "c",
        .new_name = "d", .new_address = "d:1");
    TELL(script, STEP(PASS, 6, 0));
}

void stories_emit(enum rig_topology topology, const struct script *epilogue, seed_sink *sink)
{
    static void (*const stories[])(struct script *) = {a_member_dies_and_a_newcomer_takes_its_place,
                                                       a_job_splits_and_shrinks,
                                                       a_unit_breaks_up,
                                                       daemons_restart_amid_local_commits,
                                                       a_member_hangs_while_a_user_watches,
                                                       an_operator_tends_the_cluster};
    for (size_t i = 0; i < sizeof stories / sizeof *stories; i++) {
        struct script script = {0};
        payloads_used = 0;
        if (topology != LONE_VOTER)
            TELL(&script, STEP(TOPOLOGY, topology, 0),
                 STEP(PASS, topology == VOTER_AND_PLAIN_NODE ? 0 : 6, 0));
        script_emit(&script, target.run); /* which leaves the rig in this topology, for the story to read */
        stories[i](&script);
        add_steps(&script, epilogue->steps, epilogue->count);
        echo_emit_seeds(&script, sink);
    }
}
