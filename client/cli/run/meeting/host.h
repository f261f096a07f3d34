/* The host's side of a meeting: it carries the guests' messages to the gathering, and its decisions out. */
#ifndef CLIENT_CLI_RUN_MEETING_HOST_H
#define CLIENT_CLI_RUN_MEETING_HOST_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/run/meeting/attendance.h"

struct meeting_host;

/* Takes the listening socket over. The lineup will have that port for the voters. */
struct meeting_host *host_open(struct attendance *attendance, int listener, uint16_t voters_port);

/* Returns true once the attendance has the result, or false after printing an error. */
bool host_gather(struct meeting_host *host);

/* For after that: sends the guests the result. A task that comes later gets its old place if the job has lost
 * it, and is otherwise told that it is late. */
_Noreturn void host_keep_door(struct meeting_host *host);

/* Sends nothing, so the meeting lives on in a child that has been forked. NULL is allowed. */
void host_close(struct meeting_host *host);

#endif
