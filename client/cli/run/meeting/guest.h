/* A guest's side of a meeting. */
#ifndef CLIENT_CLI_RUN_MEETING_GUEST_H
#define CLIENT_CLI_RUN_MEETING_GUEST_H

#include "client/cli/run/meeting/attendance.h"

/* Unless the job starts, the attendance's status says more. */
enum guest_outcome {
    GUEST_STARTS,    /* the attendance has the result */
    GUEST_UNHEARD,   /* no meeting has answered */
    GUEST_DROPPED,   /* the connection has ended, or the time */
    GUEST_REFUSED,   /* for good */
    GUEST_LATE,      /* its job has started */
    GUEST_OTHER_JOB, /* another has the address */
};

/* Connects once, and stays for as long as the connection and the deadline last. */
enum guest_outcome guest_visit(struct attendance *self);

/* For a task of a running job. If the address's node is lost and comes again, it holds a new meeting, and
 * might start the same job a second time. So this stays connected to whichever host is there, to tell it,
 * and to give it the lineup. The connection also shows the host that this task is alive. */
_Noreturn void guest_bear_witness(struct attendance *self);

#endif
