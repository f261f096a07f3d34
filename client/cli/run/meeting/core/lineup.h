/* A meeting's result, which the host makes and every task turns into the same task map. No I/O. */
#ifndef CLIENT_CLI_RUN_MEETING_CORE_LINEUP_H
#define CLIENT_CLI_RUN_MEETING_CORE_LINEUP_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/run/config/task_map.h"
#include "client/cli/run/meeting/core/gathering.h"
#include "meeting.pb-c.h"

/* For a gathering that has started. Free it with message_free. */
Meeting__Lineup *lineup_make(const struct gathering *gathering, const char *name, uint16_t voters_port);

/* For one that comes from outside. */
bool lineup_is_valid(const Meeting__Lineup *lineup, uint32_t own_rank, uint32_t tasks_min,
                     uint32_t tasks_max);

/* The rank that this task has had in the job, or NO_RANK if it has had none or that task is alive. The others
 * can reach it at that address. is_alive goes by rank. */
uint32_t lineup_find_old_rank(const Meeting__Lineup *lineup, const Meeting__Hello *hello, const char *address,
                              const bool *is_alive);

/* Gives that task's machine the address at which it has come back. False for one that is not valid. */
bool lineup_move_task(Meeting__Lineup *lineup, uint32_t rank, const char *address);

/* Fills in the hosts and tasks of a map that has none. Returns the addresses that it borrows, for the caller
 * to free. */
struct host_address *lineup_fill_map(const Meeting__Lineup *lineup, uint32_t own_rank, struct task_map *map);

#endif
