/* The running side of the job's processes: starting, signalling and reaping them, and the pipes of their
 * output. Each runs in a session of its own, so that it and all its children can be found and signalled. */
#ifndef CLIENT_CLI_RUN_PROCESS_MEMBERS_H
#define CLIENT_CLI_RUN_PROCESS_MEMBERS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/resource.h>
#include <sys/types.h>

#include "client/cli/run/config/run_config.h"
#include "client/cli/run/core/job.h"
#include "client/cli/run/output/line_reader.h"
#include "client/cli/run/output/report.h"
#include "client/cli/run/process/fork_server.h"

/* A program that was asked to stop inside a wrapper script. The signal may end the script
 * before the program. */
struct wrapped_program {
    pid_t pid;     /* 0 if there is none */
    pid_t session; /* the script's pid */
};

struct member_slots {
    const struct run_config *config;
    struct fork_server *fork_server;
    pid_t *pids;                     /* by slot; 0 unless started and not yet reaped */
    struct wrapped_program *wrapped; /* by slot */
    int stop_signal;                 /* the latest that was passed on, or 0 */
    struct line_reader *outputs;     /* each slot's stdout, then its stderr */
    size_t output_count;
    struct rlimit open_files; /* the members' limit: as it was before the pipes needed more */
};

void members_init(struct member_slots *members, const struct run_config *config,
                  struct fork_server *fork_server);
void members_free(struct member_slots *members);

/* Starts the founders, or the newcomers that stand for them in a task that has come back; or says why one
 * cannot be. */
struct job_outcome members_start_founders(struct member_slots *members, struct run_report *report,
                                          struct run_job *job);

/* Starts the job's process of that index, in a slot whose last process has been reaped. */
struct job_outcome members_start_one(struct member_slots *members, struct run_report *report,
                                     struct run_job *job, uint32_t index);

/* Kills the process in that slot, with its children. */
void members_kill(const struct member_slots *members, uint32_t slot);

/* A request to stop goes to the members and their wrapper scripts. Their children, such as a DataLoader's
 * workers, get it once the member has ended, since it may need them to save its work. SIGKILL goes to the
 * children too, and any other signal only to the processes that were started. */
void members_signal(struct member_slots *members, int number);

/* Call it before a child that is no member is reaped: it may be a program that has outlived its wrapper. */
void members_note_orphan_exit(struct member_slots *members, pid_t pid);

/* Reaps a child that has exited, if it is one of the job's processes. */
bool members_reap(struct member_slots *members, pid_t pid, struct run_report *report, struct run_job *job);

/* Kills and reaps the members and all that they started, without noting their exits in the job. False if some
 * process stays. */
bool members_kill_all(struct member_slots *members);

/* Whether some output is still open, or a program has outlived its wrapper. */
bool members_linger(const struct member_slots *members);

void members_close_output(struct member_slots *members, struct run_report *report);

#endif
