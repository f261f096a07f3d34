/* The rules by which a member leaves its group, and all that depends on which rule it was. (The numbered
 * rules of docs/architecture.md are another thing: the invariants of the protocol.)
 *
 * To add a rule for exclusion:
 *
 *  1. Add it to Rule in proto/view.proto, and give it a row in rules.c.
 *  2. Accuse where the evidence is. The fence and the planner then need no change.
 *     - If one node can see it, call accusation_make and report_send in daemon/core/agent/. judge_members in
 *       agent.c runs on each tick. The agent has no I/O, so a new fact about a process needs a new entry in
 *       agent_effects, which daemon/io/client/effects.c and tests/sim/daemon.c fill in.
 *     - If it takes the whole group to see, add a file like hangs.c to daemon/core/coordinator/detection/,
 * call it from groups_tick, and call view_reports_accuse there. What it remembers goes into group_state, and
 *       lasts for one view.
 *  3. If it has a limit, add that to daemon/config/settings.c and agent_settings, or to Settings in
 * view.proto for a limit that each job chooses.
 *  4. Explain it in rule_meaning of client/cli/output/describe.c and in docs/reference/failures.md, and tell
 *     is_deserved in tests/sim/changes.c when it is just. */
#ifndef PROTO_RULES_H
#define PROTO_RULES_H

#include <stdbool.h>

#include "view.pb-c.h"

enum rule_source {
    RULE_FROM_PLANNER,     /* no accusation comes first: the planner finds it as it makes the next view */
    RULE_FROM_AGENT,       /* the member's own agent accuses it */
    RULE_FROM_COORDINATOR, /* the coordinator accuses it, on evidence that its agent does not have */
};

struct rule_traits {
    const char *name; /* as logs, JSON and metrics show it */
    enum rule_source source;
    /* The member may yet return, which clears the accusation. A group that needs the member waits for that.
     */
    bool is_silence;
    /* The process is stuck and can block its neighbours' abort, so its daemon kills it once it is excluded.
     */
    bool is_stuck;
    /* The process is on its way out, or may have an error to report, so "regroup run" gives it time to exit.
     */
    bool gets_grace;
    /* The fault is in the network of the member's node, so a newcomer from that node would do no better. */
    bool blames_the_link;
    /* The fault is in the node itself, and counts towards its quarantine. */
    bool blames_the_node;
};

/* A rule of a later version has the name "unknown", and none of the traits. */
const struct rule_traits *rule_traits(Rg__Rule rule);

static inline const char *rule_name(Rg__Rule rule)
{
    return rule_traits(rule)->name;
}

#endif
