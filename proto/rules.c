#include "proto/rules.h"

static const struct rule_traits traits_by_rule[] = {
    [RG__RULE__RULE_NONE] = {.name = "none"},

    [RG__RULE__RULE_LEFT] = {.name = "left", .source = RULE_FROM_AGENT},
    /* The process that "regroup run" started may be a wrapper script, and only its program dead. */
    [RG__RULE__RULE_DIED] = {.name = "died", .source = RULE_FROM_AGENT, .gets_grace = true},
    [RG__RULE__RULE_SILENT] = {.name = "silent",
                               .source = RULE_FROM_AGENT,
                               .is_silence = true,
                               .is_stuck = true},
    [RG__RULE__RULE_PROTOCOL] = {.name = "protocol", .source = RULE_FROM_AGENT},
    [RG__RULE__RULE_GAVE_UP] = {.name = "gave_up", .source = RULE_FROM_AGENT, .gets_grace = true},
    [RG__RULE__RULE_GPU_FAULT] = {.name = "gpu_fault",
                                  .source = RULE_FROM_AGENT,
                                  .gets_grace = true,
                                  .blames_the_node = true},

    [RG__RULE__RULE_NODE_LOST] = {.name = "node_lost",
                                  .source = RULE_FROM_COORDINATOR,
                                  .is_silence = true,
                                  .blames_the_node = true},
    [RG__RULE__RULE_HUNG] = {.name = "hung", .source = RULE_FROM_COORDINATOR, .is_stuck = true},
    [RG__RULE__RULE_UNREACHABLE] = {.name = "unreachable",
                                    .source = RULE_FROM_COORDINATOR,
                                    .blames_the_link = true},
    [RG__RULE__RULE_DEGRADED] = {.name = "degraded",
                                 .source = RULE_FROM_COORDINATOR,
                                 .blames_the_link = true},

    [RG__RULE__RULE_REBUILD_TIMEOUT] = {.name = "rebuild_timeout",
                                        .source = RULE_FROM_PLANNER,
                                        .is_stuck = true},
    [RG__RULE__RULE_UNPROVEN] = {.name = "unproven", .source = RULE_FROM_PLANNER, .gets_grace = true},
    [RG__RULE__RULE_SHRUNK] = {.name = "shrunk", .source = RULE_FROM_PLANNER},
    [RG__RULE__RULE_EVICTED] = {.name = "evicted", .source = RULE_FROM_PLANNER},
    [RG__RULE__RULE_DRAINED] = {.name = "drained", .source = RULE_FROM_PLANNER},
    [RG__RULE__RULE_UNIT] = {.name = "unit", .source = RULE_FROM_PLANNER},
    [RG__RULE__RULE_ENDED] = {.name = "ended", .source = RULE_FROM_PLANNER},
};

const struct rule_traits *rule_traits(Rg__Rule rule)
{
    static const struct rule_traits unknown = {.name = "unknown"};
    size_t count = sizeof traits_by_rule / sizeof *traits_by_rule;
    if ((size_t)rule >= count || !traits_by_rule[rule].name)
        return &unknown;
    return &traits_by_rule[rule];
}
