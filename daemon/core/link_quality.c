#include "daemon/core/link_quality.h"

#include <assert.h>

void link_tally_add(struct link_tally *sum, struct link_tally more)
{
    sum->sent += more.sent;
    sum->resent += more.resent;
    sum->outages += more.outages;
}

double link_tally_loss(struct link_tally tally)
{
    if (tally.sent == 0)
        return 0;
    return 2 * (double)tally.resent / (double)tally.sent;
}

void link_quality_add(struct link_quality *quality, uint64_t period, struct link_tally news)
{
    assert(period >= quality->period);
    for (uint64_t age = 0; age < LINK_PERIODS_KEPT && age < period - quality->period; age++)
        quality->tallies[(period - age) % LINK_PERIODS_KEPT] = (struct link_tally){0};
    quality->period = period;
    link_tally_add(&quality->tallies[period % LINK_PERIODS_KEPT], news);
}

struct link_tally link_quality_at(const struct link_quality *quality, uint64_t period, uint64_t age)
{
    assert(period >= quality->period && age < LINK_PERIODS_KEPT);
    if (age < period - quality->period || age > period)
        return (struct link_tally){0};
    return quality->tallies[(period - age) % LINK_PERIODS_KEPT];
}

struct link_tally link_quality_sum(const struct link_quality *quality, uint64_t period, uint64_t count)
{
    struct link_tally sum = {0};
    for (uint64_t age = 0; age < count; age++)
        link_tally_add(&sum, link_quality_at(quality, period, age));
    return sum;
}
