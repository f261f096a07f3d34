#include "proto/lost_time.h"

#include <assert.h>
#include <stddef.h>

#include "proto/rules.h"

static const struct {
    const char *name;
    size_t offset;
} phases[LOST_PHASE_COUNT] = {
    [LOST_NOTICING] = {"noticing", offsetof(Rg__LostTime, noticing_us)},
    [LOST_AGREEING] = {"agreeing", offsetof(Rg__LostTime, agreeing_us)},
    [LOST_WAITING] = {"waiting", offsetof(Rg__LostTime, waiting_us)},
    [LOST_REBUILDING] = {"rebuilding", offsetof(Rg__LostTime, rebuilding_us)},
    [LOST_RESTORING] = {"restoring", offsetof(Rg__LostTime, restoring_us)},
    [LOST_REPEATING] = {"repeating", offsetof(Rg__LostTime, repeating_us)},
};

const char *lost_phase_name(enum lost_phase phase)
{
    assert(phase < LOST_PHASE_COUNT);
    return phases[phase].name;
}

uint64_t lost_time_phase_us(const Rg__LostTime *lost, enum lost_phase phase)
{
    assert(phase < LOST_PHASE_COUNT);
    return *(const uint64_t *)((const char *)lost + phases[phase].offset);
}

void lost_time_add(Rg__LostTime *lost, enum lost_phase phase, uint64_t us)
{
    assert(phase < LOST_PHASE_COUNT);
    *(uint64_t *)((char *)lost + phases[phase].offset) += us;
}

uint64_t lost_time_total_us(const Rg__LostTime *lost)
{
    uint64_t total = 0;
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++)
        total += lost_time_phase_us(lost, phase);
    return total;
}

const char *lost_time_cause(const Rg__LostTime *lost)
{
    if (lost->rule != RG__RULE__RULE_NONE)
        return rule_name(lost->rule);
    return lost->is_planned ? "change" : "trouble";
}
