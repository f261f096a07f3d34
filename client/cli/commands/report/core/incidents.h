/* Finds in a history each time that a job stood still, and the events that say why. */
#ifndef CLIENT_CLI_COMMANDS_REPORT_CORE_INCIDENTS_H
#define CLIENT_CLI_COMMANDS_REPORT_CORE_INCIDENTS_H

#include "client/cli/commands/report/core/history.h"
#include "proto/lost_time.h"

enum { INCIDENT_EVIDENCE_MAX = 8 };

enum incident_kind {
    INCIDENT_FAILURE,
    INCIDENT_RESTART, /* more lost time of the failure that ended the job's group before this one */
    INCIDENT_PLANNED,
};

/* Its texts and events belong to the history. */
struct incident {
    enum incident_kind kind;
    size_t number;    /* in the order in which they were found, to break ties */
    bool is_measured; /* if not, the history has a failure but no lost_time event for it, and the times are 0
                       */
    bool is_during_restart; /* an unmeasured failure whose time is a part of a restart's */
    int64_t start_us;
    int64_t end_us;
    json_int_t uid;
    const char *user; /* "" if not known */
    const char *group;
    const char *node; /* "" if none is to blame */
    const char *cause;
    json_int_t size;
    json_int_t step;
    double lost_ms;
    double phases_ms[LOST_PHASE_COUNT];
    json_t *evidence[INCIDENT_EVIDENCE_MAX]; /* the first events, and any that says why the group failed */
    size_t evidence_count;
    size_t evidence_omitted;
};

struct incident_list {
    struct incident *items; /* the caller frees them */
    size_t count;
};

/* Those that ended in the history's period, in no particular order. */
struct incident_list incidents_find(const struct report_history *history);

#endif
