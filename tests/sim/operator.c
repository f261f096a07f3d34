/* A simulated operator on the admin socket, who replaces voters, evicts members and drains nodes. */
#include "proto/envelope.h"
#include "tests/sim/ledger.h"

static void send_query(struct wire_end *end, Rg__Query *query)
{
    Rg__Hello *hello =
        MESSAGE(Hello, hello, .oldest_version = PROTOCOL_VERSION, .newest_version = PROTOCOL_VERSION);
    wire_send(end, &TO_DAEMON(HELLO, hello, hello)->base);
    wire_send(end, &TO_DAEMON(QUERY, query, query)->base);
}

static struct wire_end *connect_to(struct sim_daemon *daemon, const struct wire_end_type *type)
{
    static const int never = 0;
    struct wire_end own = {.type = type, .process = &sim.admin, .blocks = &never, .latency_us = 50};
    return wire_open(own, daemon_client_end(daemon));
}

static void ignore_close(struct wire_end *end)
{
}

/* `regroup voter replace`, which the operator runs through any daemon, again and again until it succeeds. */

static void send_replacement(struct wire_end *end)
{
    const struct voter *voter = &sim.replacement.voter;
    Rg__ReplaceVoter *replace =
        MESSAGE(ReplaceVoter, replace_voter, .old_name = sim.replacement.old->process.name,
                .new_name = (char *)voter->name, .new_address = (char *)voter->address);
    send_query(end,
               MESSAGE(Query, query, .body_case = RG__QUERY__BODY_REPLACE_VOTER, .replace_voter = replace));
}

static void take_replacement_answer(struct wire_end *end, void *message)
{
    if (((Rg__ToClient *)message)->body_case == RG__TO_CLIENT__BODY_ANSWER) {
        sim.replacement.old = NULL;
        totals.replacements++;
        wire_close(end);
    }
    message_free(message);
}

static void attempt_replacement(void *context)
{
    static const struct wire_end_type type = {
        .incoming = &rg__to_client__descriptor,
        .opened = send_replacement,
        .received = take_replacement_answer,
        .closed = ignore_close,
    };
    struct sim_daemon *daemon = &sim.daemons[random_between(0, sim.setup.daemons - 1)];
    if (!sim.replacement.old)
        return;
    bool is_under_way = sim.replacement.socket && sim.replacement.socket->state != END_CLOSED;
    if (daemon->node && !is_under_way)
        sim.replacement.socket = connect_to(daemon, &type);
    timer_within(&sim.replacement.attempt, random_between(0, 300 * MS));
}

void operator_replace(struct sim_daemon *voter, uint64_t delay_us)
{
    sim.replacement.old = voter;
    sim.replacement.voter = daemon_as_voter(voter);
    sim.replacement.attempt = (struct timer){.fire = attempt_replacement};
    timer_within(&sim.replacement.attempt, delay_us);
}

/* `regroup evict` and `regroup drain`, each of which is tried once. The command is
 * its connection's handle. */

static void send_command(struct wire_end *end)
{
    const struct sim_command *command = end->handle;
    if (!command->node) {
        Rg__Evict *evict = MESSAGE(Evict, evict, .group = "job", .member = command->id, .now = command->now);
        send_query(end, MESSAGE(Query, query, .body_case = RG__QUERY__BODY_EVICT, .evict = evict));
        return;
    }
    Rg__DrainNode *drain = MESSAGE(DrainNode, drain_node, .node = (char *)command->node->process.name,
                                   .now = command->now, .undo = command->undo);
    send_query(end, MESSAGE(Query, query, .body_case = RG__QUERY__BODY_DRAIN, .drain = drain));
}

static bool is_stored(const struct sim_command *command)
{
    if (command->node) {
        bool was_drained = (ledger.ever_drained >> command->node->index) & 1;
        return command->undo || was_drained;
    }
    bool is_being_evicted = (planned_changes_removing(RG__RULE__RULE_EVICTED) >> command->id) & 1;
    bool is_out = !ledger_member_of_id(ledger.epoch, command->id);
    return is_being_evicted || is_out;
}

static void take_command_answer(struct wire_end *end, void *message)
{
    const struct sim_command *command = end->handle;
    if (((Rg__ToClient *)message)->body_case == RG__TO_CLIENT__BODY_ANSWER) {
        REQUIRE(is_stored(command), "the operator was told that a command is stored, and it is not");
        wire_close(end);
    }
    message_free(message);
}

static void run_command(struct sim_daemon *through, struct sim_command command)
{
    static const struct wire_end_type type = {
        .incoming = &rg__to_client__descriptor,
        .opened = send_command,
        .received = take_command_answer,
        .closed = ignore_close,
    };
    if (!through->node)
        return;
    struct sim_command *kept = &sim.commands[sim.command_count++];
    *kept = command;
    struct wire_end *end = connect_to(through, &type);
    end->handle = kept;
}

void operator_evict(struct sim_daemon *through, uint32_t id, bool now)
{
    planned_changes_see_request(NULL,
                                MESSAGE(PlannedChange, planned_change, .n_ids = 1, .ids = &id, .now = now));
    run_command(through, (struct sim_command){.id = id, .now = now});
}

void operator_drain(struct sim_daemon *through, const struct sim_daemon *node, bool now, bool undo)
{
    if (now)
        sim.has_drained_at_once = true;
    run_command(through, (struct sim_command){.node = node, .now = now, .undo = undo});
}
