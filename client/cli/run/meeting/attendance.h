/* What one task brings to a meeting, as its host or as a guest, and what it tells the user meanwhile. */
#ifndef CLIENT_CLI_RUN_MEETING_ATTENDANCE_H
#define CLIENT_CLI_RUN_MEETING_ATTENDANCE_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/arguments.h"
#include "client/cli/output/fixed_text.h"
#include "client/cli/run/config/run_config.h"
#include "meeting.pb-c.h"
#include "proto/tls.h"

enum { MEETING_TERMS = 10 };

/* Must not move, since the hello points into it. */
struct attendance {
    const struct run_config *config;
    const struct meeting_options *options;
    struct fixed_text place; /* HOST:PORT */
    struct tls tls;
    int64_t timeout_ms;
    int64_t deadline_ms;
    bool was_late; /* it has been told that the job runs already */
    bool has_timed_out;

    Meeting__Hello hello;
    Meeting__Term terms[MEETING_TERMS];
    Meeting__Term *term_list[MEETING_TERMS];
    struct fixed_text values[MEETING_TERMS];
    char name[HOST_BYTES_MAX + 1];

    struct fixed_text status; /* what it waits for */
    struct fixed_text heard;  /* the last status that came from a host */
    struct fixed_text told;   /* what the user last heard of that */
    int64_t notice_ms;        /* the earliest time for the next notice */
    int64_t notice_pause_ms;

    /* The result. */
    Meeting__Lineup *lineup; /* NULL until the job starts */
    uint32_t rank;
    bool is_returning;             /* the lineup is that of a job that runs already */
    struct fixed_text own_address; /* then: at which it has come back */
};

/* Finds the secret, and notes its source in the config. Prints an error. Call attendance_free either way. */
bool attendance_init(struct attendance *self, const struct cli_arguments *arguments,
                     struct run_config *config);
void attendance_free(struct attendance *self);

/* Prints a new status, but ever less often. Returns when to call it again. */
int64_t attendance_tell_status(struct attendance *self);

/* Prints that the time has run out, with the last status. Returns false. */
bool attendance_time_out(struct attendance *self);

/* Prints that this task has no place, and why. Returns false. */
bool attendance_turn_back(const struct attendance *self, const char *reason);

#endif
