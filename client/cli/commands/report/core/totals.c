/* Each table sorts the incidents by its key, and makes a row of each run of equals. */
#include "client/cli/commands/report/core/totals.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/errors.h"
#include "client/cli/output/describe.h"
#include "client/cli/output/json.h"
#include "proto/rules.h"

enum {
    OFFENDER_FAULTS_MIN = 2,
    /* Two jobs may date one fault this far apart, since a lost time is stored a little after its end. */
    FAULT_SLACK_US = 5000000,
    INTERVALS_MAX = 60,
};

typedef int incident_order(const void *left, const void *right);

#define COMPARE(left, right) (((left) > (right)) - ((left) < (right)))

static int order_by_time(const void *left, const void *right)
{
    const struct incident *one = left, *other = right;
    if (one->start_us != other->start_us)
        return COMPARE(one->start_us, other->start_us);
    return COMPARE(one->number, other->number);
}

static int order_by_plan(const void *left, const void *right)
{
    const struct incident *one = left, *other = right;
    return (one->kind == INCIDENT_PLANNED) - (other->kind == INCIDENT_PLANNED);
}

static int order_by_node(const void *left, const void *right)
{
    const struct incident *one = left, *other = right;
    return strcmp(one->node, other->node);
}

static int order_by_cause(const void *left, const void *right)
{
    const struct incident *one = left, *other = right;
    return strcmp(one->cause, other->cause);
}

static int order_by_job(const void *left, const void *right)
{
    const struct incident *one = left, *other = right;
    return one->uid != other->uid ? COMPARE(one->uid, other->uid) : strcmp(one->group, other->group);
}

static struct incident_list sorted(struct incident_list incidents, incident_order *order)
{
    qsort(incidents.items, incidents.count, sizeof *incidents.items, order);
    return incidents;
}

static struct incident_list take_first(struct incident_list *rest, size_t count)
{
    struct incident_list taken = {rest->items, count};
    rest->items += count;
    rest->count -= count;
    return taken;
}

/* Takes the first incident off a sorted list, with its equals. */
static struct incident_list take_equals(struct incident_list *rest, incident_order *order)
{
    assert(rest->count > 0);
    size_t count = 1;
    while (count < rest->count && order(rest->items, rest->items + count) == 0)
        count++;
    return take_first(rest, count);
}

struct incident_list incidents_by_time(struct incident_list incidents)
{
    return sorted(incidents, order_by_time);
}

struct incident_list incidents_select(struct incident_list incidents, bool planned)
{
    struct incident_list rest = sorted(incidents, order_by_plan);
    size_t count = 0;
    while (count < rest.count && rest.items[count].kind != INCIDENT_PLANNED)
        count++;
    struct incident_list unplanned = take_first(&rest, count);
    return planned ? rest : unplanned;
}

void incident_put_job(json_t *object, const struct incident *incident, bool with_owner)
{
    json_put(object, "group", json_from_text(incident->group));
    if (with_owner)
        json_put(object, "uid", json_integer(incident->uid));
    if (with_owner && *incident->user)
        json_put(object, "user", json_from_text(incident->user));
}

/* Consumes the row, which is an object, and returns it with the sums added. */
static json_t *with_sums(json_t *row, struct incident_list incidents)
{
    json_int_t count = 0, unmeasured = 0;
    double lost_ms = 0, gpu_ms = 0;
    for (size_t i = 0; i < incidents.count; i++) {
        const struct incident *incident = &incidents.items[i];
        count += incident->kind != INCIDENT_RESTART;
        unmeasured += !incident->is_measured && !incident->is_during_restart;
        lost_ms += incident->lost_ms;
        gpu_ms += incident_gpu_ms(incident);
    }
    json_put(row, "count", json_integer(count));
    json_put(row, "unmeasured", json_integer(unmeasured));
    json_put(row, "lost_ms", json_real(lost_ms));
    json_put(row, "lost_gpu_ms", json_real(gpu_ms));
    return row;
}

json_t *totals_sum(struct incident_list incidents)
{
    return with_sums(json_object(), incidents);
}

struct ranked_row {
    json_t *row;
    size_t place; /* before the ranking, which breaks ties */
};

/* Only offenders have faults. */
static int order_worst_first(const void *left, const void *right)
{
    static const char *const keys[] = {"faults", "lost_gpu_ms", "count"};
    const struct ranked_row *one = left, *other = right;
    for (size_t i = 0; i < sizeof keys / sizeof *keys; i++) {
        int order = COMPARE(field_number(other->row, keys[i]), field_number(one->row, keys[i]));
        if (order != 0)
            return order;
    }
    return COMPARE(one->place, other->place);
}

/* Consumes the rows. */
static json_t *worst_first(json_t *rows)
{
    size_t count = json_array_size(rows);
    struct ranked_row *ranked = allocated(calloc(count + 1, sizeof *ranked));
    for (size_t i = 0; i < count; i++)
        ranked[i] = (struct ranked_row){json_array_get(rows, i), i};
    qsort(ranked, count, sizeof *ranked, order_worst_first);
    json_t *result = json_array();
    for (size_t i = 0; i < count; i++)
        json_append(result, json_incref(ranked[i].row));
    free(ranked);
    json_decref(rows);
    return result;
}

static json_t *row_of_node(struct incident_list incidents)
{
    json_t *row = json_object();
    json_put(row, "node", *incidents.items->node ? json_from_text(incidents.items->node) : json_null());
    return with_sums(row, incidents);
}

json_t *totals_by_node(struct incident_list incidents)
{
    json_t *rows = json_array();
    for (struct incident_list rest = sorted(incidents, order_by_node); rest.count > 0;)
        json_append(rows, row_of_node(take_equals(&rest, order_by_node)));
    return worst_first(rows);
}

static const char *cause_meaning(const char *cause)
{
    if (strcmp(cause, "change") == 0)
        return "Newcomers joined, or the subgroups changed.";
    if (strcmp(cause, "trouble") == 0)
        return "A collective, a rebuild or the whole group failed, and no member was to blame.";
    const ProtobufCEnumDescriptor *rules = &rg__rule__descriptor;
    for (size_t i = 0; i < rules->n_values; i++)
        if (strcmp(cause, rule_name(rules->values[i].value)) == 0)
            return rule_meaning(rules->values[i].value);
    return rule_meaning(RG__RULE__RULE_NONE);
}

json_t *totals_by_cause(struct incident_list incidents)
{
    json_t *rows = json_array();
    for (struct incident_list rest = sorted(incidents, order_by_cause); rest.count > 0;) {
        struct incident_list same = take_equals(&rest, order_by_cause);
        json_t *row = json_object();
        json_put(row, "cause", json_from_text(same.items->cause));
        json_put(row, "meaning", json_string(cause_meaning(same.items->cause)));
        json_append(rows, with_sums(row, same));
    }
    return worst_first(rows);
}

json_t *totals_by_job(struct incident_list incidents, bool with_owners)
{
    json_t *rows = json_array();
    for (struct incident_list rest = sorted(incidents, order_by_job); rest.count > 0;) {
        struct incident_list same = take_equals(&rest, order_by_job);
        json_t *row = json_object();
        incident_put_job(row, same.items, with_owners);
        json_append(rows, with_sums(row, same));
    }
    return worst_first(rows);
}

json_t *totals_by_phase(struct incident_list incidents)
{
    json_t *rows = json_array();
    for (enum lost_phase phase = 0; phase < LOST_PHASE_COUNT; phase++) {
        double lost_ms = 0, gpu_ms = 0;
        for (size_t i = 0; i < incidents.count; i++) {
            lost_ms += incidents.items[i].phases_ms[phase];
            gpu_ms += incidents.items[i].phases_ms[phase] * (double)incidents.items[i].size;
        }
        json_append(rows, json_pack("{ss sf sf}", "phase", lost_phase_name(phase), "lost_ms", lost_ms,
                                    "lost_gpu_ms", gpu_ms));
    }
    return rows;
}

/* The fault came between the failure's start, which is the job's last commit, and this. */
static int64_t fault_latest_us(const struct incident *failure)
{
    double known_ms = failure->phases_ms[LOST_NOTICING] + failure->phases_ms[LOST_AGREEING];
    return failure->start_us + (int64_t)(MIN(known_ms, failure->lost_ms) * 1e3) + FAULT_SLACK_US;
}

static bool job_has_failed_among(const struct incident *failure, const struct incident *first)
{
    for (const struct incident *other = failure; other-- != first;)
        if (other->kind == INCIDENT_FAILURE && order_by_job(other, failure) == 0)
            return true;
    return false;
}

/* Adds how many faults one node had, and when. A fault that stops several jobs at once is one fault. */
static void put_faults(json_t *row, struct incident_list incidents)
{
    const struct incident *first = NULL, *latest = NULL; /* the failures with which those faults began */
    int64_t latest_until_us = 0;
    json_int_t faults = 0;
    incidents_by_time(incidents);
    for (const struct incident *failure = incidents.items; failure < incidents.items + incidents.count;
         failure++) {
        assert(failure->kind != INCIDENT_PLANNED);
        if (failure->kind != INCIDENT_FAILURE)
            continue;
        if (latest && failure->start_us <= latest_until_us && !job_has_failed_among(failure, latest)) {
            latest_until_us = MIN(latest_until_us, fault_latest_us(failure));
            continue;
        }
        faults++;
        first = first ? first : failure;
        latest = failure;
        latest_until_us = fault_latest_us(failure);
    }
    json_put(row, "faults", json_integer(faults));
    if (!first)
        return;
    json_put(row, "first", json_string(timestamp_utc(first->start_us).text));
    json_put(row, "last", json_string(timestamp_utc(latest->start_us).text));
    for (size_t i = 0; i < latest->evidence_count && !json_object_get(row, "last_evidence"); i++)
        if (strcmp(field_text(latest->evidence[i], "node"), latest->node) == 0 &&
            strcmp(field_text(latest->evidence[i], "rule"), latest->cause) == 0)
            json_put(row, "last_evidence", json_from_text(field_text(latest->evidence[i], "detail")));
}

static json_int_t count_jobs(struct incident_list incidents)
{
    json_int_t count = 0;
    for (struct incident_list rest = sorted(incidents, order_by_job); rest.count > 0; count++)
        take_equals(&rest, order_by_job);
    return count;
}

json_t *totals_offenders(struct incident_list incidents)
{
    json_t *rows = json_array();
    for (struct incident_list rest = sorted(incidents, order_by_node); rest.count > 0;) {
        struct incident_list same = take_equals(&rest, order_by_node);
        json_t *row = row_of_node(same);
        put_faults(row, same);
        if (*same.items->node && field_integer(row, "faults") >= OFFENDER_FAULTS_MIN) {
            json_put(row, "jobs", json_integer(count_jobs(same)));
            json_put(row, "by_cause", totals_by_cause(same));
            json_append(rows, json_incref(row));
        }
        json_decref(row);
    }
    return worst_first(rows);
}

static int64_t interval_length_us(int64_t from_us, int64_t until_us)
{
    static const int64_t round_s[] = {1,    5,    15,       60,       300,       900,
                                      1800, 3600, 3 * 3600, 6 * 3600, 12 * 3600, 86400};
    int64_t length_us = round_s[0] * 1000000;
    for (size_t i = 1; until_us / length_us - from_us / length_us >= INTERVALS_MAX; i++)
        length_us = i < sizeof round_s / sizeof *round_s ? round_s[i] * 1000000 : 2 * length_us;
    return length_us;
}

json_t *totals_by_interval(struct incident_list incidents, int64_t from_us, int64_t until_us)
{
    assert(from_us >= 0 && from_us <= until_us);
    int64_t length_us = interval_length_us(from_us, until_us);
    struct incident_list rest = incidents_by_time(incidents);
    json_t *rows = json_array();
    for (int64_t start_us = from_us - from_us % length_us; start_us <= until_us; start_us += length_us) {
        size_t count = 0;
        while (count < rest.count && rest.items[count].start_us < start_us + length_us)
            count++;
        json_t *row = json_pack("{ss ss}", "from", timestamp_utc(start_us).text, "until",
                                timestamp_utc(start_us + length_us).text);
        json_append(rows, with_sums(row, take_first(&rest, count)));
    }
    assert(rest.count == 0);
    return rows;
}
