/* Tells the members that ended because their job was stopped, as by scancel or Ctrl-C, from those that
 * failed. To the daemons both are deaths, and only a note of 'regroup run' shows the difference. */
#ifndef CLIENT_CLI_COMMANDS_REPORT_CORE_STOPS_H
#define CLIENT_CLI_COMMANDS_REPORT_CORE_STOPS_H

#include "client/cli/commands/report/core/incidents.h"

/* Makes each such failure a planned incident, with the cause "stopped" and no node. */
void stops_excuse(const struct report_history *history, struct incident_list *incidents);

#endif
