/* The report's sums and tables, as JSON. Each function may reorder the incidents that it is given. */
#ifndef CLIENT_CLI_COMMANDS_REPORT_CORE_TOTALS_H
#define CLIENT_CLI_COMMANDS_REPORT_CORE_TOTALS_H

#include "client/cli/commands/report/core/incidents.h"

/* Orders them by their start, and returns them. */
struct incident_list incidents_by_time(struct incident_list incidents);

/* The planned ones or all the others, as a part of the list. */
struct incident_list incidents_select(struct incident_list incidents, bool planned);

static inline double incident_gpu_ms(const struct incident *incident)
{
    return incident->lost_ms * (double)incident->size;
}

/* Adds its group, and its owner if that is to be shown. */
void incident_put_job(json_t *object, const struct incident *incident, bool with_owner);

/* count, unmeasured, lost_ms and lost_gpu_ms. A restart adds to the times only. */
json_t *totals_sum(struct incident_list incidents);

/* A sum for each, the costliest first. */
json_t *totals_by_node(struct incident_list incidents);
json_t *totals_by_cause(struct incident_list incidents);
json_t *totals_by_job(struct incident_list incidents, bool with_owners);

/* In the order of a recovery. */
json_t *totals_by_phase(struct incident_list incidents);

/* The nodes that had more than one fault, those with the most first. No incident may be planned. */
json_t *totals_offenders(struct incident_list incidents);

/* The period in equal parts of a round length, each with the sums of the incidents that began in it. */
json_t *totals_by_interval(struct incident_list incidents, int64_t from_us, int64_t until_us);

#endif
