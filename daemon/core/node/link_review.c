#include "daemon/core/node/link_review.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>
#include <sys/param.h>

#include "proto/text.h"

enum {
    /* A busy link shows its losses within a few periods, and an idle one needs them all. */
    FEW_PERIODS = 3,
    FLAPPING_OUTAGES = 4,
    /* Chance alone must not make one link among thousands stand out, when all lose a little. */
    LOSSY_RESENT_MIN = 12,
    TIMES_WORSE = 4,
    UNSEEN_RESENT = 3,
};

/* 1% in each direction makes 2%, and TCP also sends again some packets that were only late. */
#define LOSSY 0.06

static uint64_t period_now(const struct node *node)
{
    return node_now(node).us / node_silence_timeout_us(node);
}

/* ---- Measuring ---- */

void link_review_fill_beat(const struct node *node, const struct peer *peer, Rg__Beat *beat)
{
    struct link_counters counters = node->effects.read_counters(peer->io_link);
    beat->sent = counters.sent;
    beat->resent = counters.resent;
    beat->is_blocked = counters.is_blocked;
    beat->has_bad_links = node->has_bad_links;
}

static void add_difference(struct link_tally *tally, struct link_counters *last, struct link_counters latest)
{
    if (latest.sent == 0) /* an older daemon, or a kernel that does not count */
        return;
    tally->sent += (uint32_t)(latest.sent - last->sent);
    tally->resent += (uint32_t)(latest.resent - last->resent);
    *last = latest;
}

/* The heartbeats of an outage arrive together at its end. Each says how the link was when it was written. */
void link_review_note_beat(struct node *node, struct peer *peer, const Rg__Beat *beat)
{
    struct link_tally news = {.outages = beat->is_blocked && !peer->known_node->is_blocked};
    struct link_counters told = {.sent = beat->sent, .resent = beat->resent};
    add_difference(&news, &peer->peer_counters, told);
    peer->known_node->is_blocked = beat->is_blocked;
    add_difference(&news, &peer->own_counters, node->effects.read_counters(peer->io_link));
    link_quality_add(&peer->known_node->quality, period_now(node), news);
    peer->known_node->has_bad_links = beat->has_bad_links;
}

/* An outage that ends the link takes its heartbeats with it, unless it is in one direction only. */
void link_review_note_new_link(const struct node *node, struct known_node *known, uint64_t boot)
{
    bool was_silent = node_now(node).us - known->heard_us >= node_silence_timeout_us(node) / 2;
    if (known->boot == boot && was_silent && !known->is_blocked)
        link_quality_add(&known->quality, period_now(node), (struct link_tally){.outages = 1});
    known->boot = boot;
}

/* ---- Judging ---- */

/* All the accepted links, over the same latest periods. */
struct link_survey {
    uint64_t period, period_count;
    uint64_t silent_before_us; /* a node that was last heard before this has missed a heartbeat */
    struct link_tally total, by_age[LINK_PERIODS_KEPT];
    size_t link_count, losing_count, interrupted_count; /* of those that are open */
    /* The same links, but only those that were in use in each period. */
    size_t steady_by_age[LINK_PERIODS_KEPT], interrupted_by_age[LINK_PERIODS_KEPT];
    bool has_a_bad_link;
};

/* An outage is reported only at its end, so one that may be under way is added here. */
static bool is_interrupted(const struct link_survey *survey, const struct known_node *known,
                           struct link_tally tally)
{
    bool is_silent = known->heard_us < survey->silent_before_us;
    return tally.outages + is_silent >= FLAPPING_OUTAGES / 2;
}

static bool is_lossy(struct link_tally tally)
{
    return tally.resent >= LOSSY_RESENT_MIN && link_tally_loss(tally) >= LOSSY;
}

static bool is_bad(struct link_tally tally)
{
    return tally.outages >= FLAPPING_OUTAGES || is_lossy(tally);
}

static bool shows_use(struct link_tally tally)
{
    return tally.sent > 0 || tally.outages > 0;
}

static void count_link(struct link_survey *survey, const struct known_node *known, struct link_tally tally)
{
    if (!shows_use(tally))
        return;
    link_tally_add(&survey->total, tally);
    survey->has_a_bad_link |= is_bad(tally);
    /* A node that has gone has had no trouble since, and must not make the others look bad. */
    if (!known->peer)
        return;
    survey->link_count++;
    if (link_tally_loss(tally) >= LOSSY / 2)
        survey->losing_count++;
    bool was_interrupted = is_interrupted(survey, known, tally);
    if (was_interrupted)
        survey->interrupted_count++;
    size_t *by_age = was_interrupted ? survey->interrupted_by_age : survey->steady_by_age;
    for (uint64_t age = 0; age < survey->period_count; age++)
        by_age[age] += shows_use(link_quality_at(&known->quality, survey->period, age));
}

static void survey_links(const struct node *node, struct link_survey *recent, struct link_survey *whole)
{
    uint64_t period = period_now(node);
    uint64_t now_us = node_now(node).us;
    *recent = (struct link_survey){.period = period,
                                   .period_count = FEW_PERIODS,
                                   .silent_before_us = now_us - MIN(now_us, 2 * node_heartbeat_us(node))};
    *whole = *recent;
    whole->period_count = LINK_PERIODS_KEPT;
    for (size_t i = 0; i < node->known_nodes.count; i++) {
        const struct known_node *known = node->known_nodes.entries[i];
        struct link_tally sum = {0};
        for (uint64_t age = 0; age < LINK_PERIODS_KEPT; age++) {
            struct link_tally tally = link_quality_at(&known->quality, period, age);
            link_tally_add(&whole->by_age[age], tally);
            link_tally_add(&sum, tally);
            if (age == FEW_PERIODS - 1)
                count_link(recent, known, sum);
        }
        count_link(whole, known, sum);
    }
    memcpy(recent->by_age, whole->by_age, FEW_PERIODS * sizeof *recent->by_age);
}

/* A single link does not tell which of its ends is at fault. */
static bool are_most(const struct link_survey *survey, size_t count)
{
    return count >= 2 && 2 * count > survey->link_count;
}

static bool fault_is_at_this_end(const struct link_survey *survey)
{
    bool flaps = are_most(survey, survey->interrupted_count) &&
                 survey->total.outages >= FLAPPING_OUTAGES * survey->interrupted_count;
    return flaps || (are_most(survey, survey->losing_count) && is_lossy(survey->total));
}

/* Only the periods in which this link lost packets tell whether the others did too. They must have carried
 * enough to show it, so they are taken to have lost a few more than they did. */
static bool loses_alone(const struct link_survey *survey, const struct link_quality *quality)
{
    struct link_tally own = {0};
    struct link_tally others = {.resent = UNSEEN_RESENT};
    for (uint64_t age = 0; age < survey->period_count; age++) {
        struct link_tally tally = link_quality_at(quality, survey->period, age);
        if (tally.resent == 0)
            continue;
        link_tally_add(&own, tally);
        others.sent += survey->by_age[age].sent - tally.sent;
        others.resent += survey->by_age[age].resent - tally.resent;
    }
    return others.sent > 0 && link_tally_loss(own) >= TIMES_WORSE * link_tally_loss(others);
}

/* A node that has come since, or was down meanwhile, has a clean record even if this voter's own cable was at
 * fault. So an outage counts only if enough steady links were in use in its period. */
static bool flaps_alone(const struct link_survey *survey, const struct link_quality *quality)
{
    uint64_t outages = 0;
    for (uint64_t age = 0; age < survey->period_count; age++) {
        size_t steady = survey->steady_by_age[age];
        if (steady > 0 && steady >= survey->interrupted_by_age[age])
            outages += link_quality_at(quality, survey->period, age).outages;
    }
    return outages >= FLAPPING_OUTAGES;
}

/* Returns whether the node's link stands out as bad. */
static bool describe_fault(const struct node *node, const struct link_survey *survey,
                           const struct known_node *known, char fault[LINK_FAULT_BYTES_MAX])
{
    if (survey->link_count < 2 || !survey->has_a_bad_link)
        return false;
    struct link_tally own = link_quality_sum(&known->quality, survey->period, survey->period_count);
    if (!is_bad(own))
        return false;
    uint64_t span_ms = survey->period_count * node->settings.agent.silence_timeout_ms;
    if (flaps_alone(survey, &known->quality) && !are_most(survey, survey->interrupted_count)) {
        snprintf(fault, LINK_FAULT_BYTES_MAX, "its link went down %" PRIu64 " times in %.24s", own.outages,
                 duration_format(span_ms).text);
        return true;
    }
    if (is_lossy(own) && loses_alone(survey, &known->quality) && !are_most(survey, survey->losing_count)) {
        snprintf(fault, LINK_FAULT_BYTES_MAX, "its link lost %" PRIu64 " of %" PRIu64 " packets in %.24s",
                 own.resent, own.sent, duration_format(span_ms).text);
        return true;
    }
    return false;
}

static void log_change(struct node *node, const struct known_node *known)
{
    char text[TEXT_BYTES_MAX];
    if (*known->degraded)
        snprintf(text, sizeof text, "node %s is degraded: %s", known->name, known->degraded);
    else
        snprintf(text, sizeof text, "node %s is no longer degraded", known->name);
    node_notice(node, *known->degraded, text);
}

/* Of the voters whose own links are not bad, the one that this node has lost the fewest packets with. */
static const struct known_node *choose_successor(const struct node *node)
{
    const struct known_node *best = NULL;
    double best_loss = 0;
    for (size_t i = 0; i < node->voters.count; i++) {
        const struct known_node *known = node_table_find(&node->known_nodes, node->voters.list[i].name);
        if (!known || !known->peer || known->has_bad_links)
            continue;
        double loss = link_tally_loss(link_quality_sum(&known->quality, period_now(node), LINK_PERIODS_KEPT));
        if (!best || loss < best_loss) {
            best = known;
            best_loss = loss;
        }
    }
    return best;
}

/* The pause bounds the cost where the whole network is bad, and each voter finds that out only as it leads.
 */
static void hand_over_if_due(struct node *node, uint64_t now_us)
{
    uint64_t pause_us = FEW_PERIODS * node_silence_timeout_us(node);
    if (node->handed_over_us && now_us - node->handed_over_us < pause_us)
        return;
    const struct known_node *successor = choose_successor(node);
    if (!successor)
        return;
    node->handed_over_us = now_us;
    char text[TEXT_BYTES_MAX];
    snprintf(text, sizeof text, "most links to this coordinator are bad, so it hands over to %s",
             successor->name);
    node_warn(node, text);
    node->consensus->hand_over(node->consensus, successor->name);
}

void link_review_tick(struct node *node, uint64_t now_us)
{
    struct link_survey recent, whole;
    survey_links(node, &recent, &whole);
    node->has_bad_links = fault_is_at_this_end(&recent) || fault_is_at_this_end(&whole);

    for (size_t i = 0; i < node->known_nodes.count; i++) {
        struct known_node *known = node->known_nodes.entries[i];
        bool was_degraded = *known->degraded;
        bool is_degraded = !node->has_bad_links && (describe_fault(node, &whole, known, known->degraded) ||
                                                    describe_fault(node, &recent, known, known->degraded));
        if (!is_degraded)
            *known->degraded = '\0';
        if (node->coordinator && is_degraded != was_degraded)
            log_change(node, known);
    }
    if (node->coordinator && node->has_bad_links)
        hand_over_if_due(node, now_us);
}
