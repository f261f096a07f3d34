/* What 'regroup run' was asked to do, checked and with its defaults filled in. */
#ifndef CLIENT_CLI_RUN_CONFIG_RUN_CONFIG_H
#define CLIENT_CLI_RUN_CONFIG_RUN_CONFIG_H

#include <limits.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "client/cli/arguments.h"
#include "client/cli/outage.h"
#include "client/cli/run/config/preload.h"
#include "client/cli/run/config/task_map.h"
#include "client/cli/run/config/torchrun_options.h"
#include "client/cli/run/output/presence.h"
#include "proto/bounds.h"

struct run_config {
    char **program;                /* with its arguments; ends with NULL */
    char name[NAME_BYTES_MAX + 1]; /* the group's */
    struct preload preload;
    struct task_map task_map;
    struct host_address *addresses; /* the task map's, or NULL */
    struct torchrun_options torchrun;
    bool is_returning; /* a meeting has given it its old place in a job that runs, so it founds none */
    /* Shared with the meeting's keeper, for which the supervisor keeps it up to date; or NULL. */
    atomic_bool *takes_nodes_back;
    struct presence_mark presence; /* which a meeting names */

    /* These count over all tasks. */
    uint32_t size;
    uint32_t min_size, max_size, unit; /* 0 leaves it to the members */
    uint32_t spares;

    uint32_t restarts_max;       /* of each slot, and of the whole job */
    bool restarts_max_is_given;  /* and not the default */
    bool respawn;                /* lost processes are replaced even in a group that could shrink */
    int64_t grace_ms;            /* from a request to stop until SIGKILL */
    bool grace_is_given;         /* and not the default */
    struct daemon_outage outage; /* with its limit, and not begun */
    bool is_evictable;           /* it is one of the pods that have met, so SIGTERM may be for it alone */
    bool json;
    const char *result_dir; /* or NULL */
    const char *log_dir;    /* for the members' output, or NULL */
    char socket[PATH_MAX];  /* the daemon's, whichever that is */

    /* MASTER_PORT, where the rank 0 of a program that never calls regroup listens. */
    uint16_t store_port;
    int store_port_fd; /* keeps other jobs from being given that port; or -1 */

    /* For a private daemon. */
    char private_folder[PATH_MAX]; /* empty with any other daemon */
    const char *const *settings;   /* each --set */
    size_t setting_count;
    uint16_t port;                /* the first of the voters' ports */
    int64_t start_timeout_ms;     /* for the other tasks' daemons to arrive */
    char secret_source[PATH_MAX]; /* the file or the variable that the key's secret came from, for errors */
};

/* Fills in all but the store's port, and what a meeting and daemon_choose do. Prints what is wrong. Call
 * run_config_free either way. */
bool run_config_from_arguments(const struct cli_arguments *arguments, struct run_config *config);
void run_config_free(struct run_config *config);

/* Prints an error. */
bool run_config_choose_store_port(struct run_config *config);

/* Works out the sizes again, once a meeting has given the task map. Prints what is wrong. */
bool run_config_resize(const struct cli_arguments *arguments, struct run_config *config);

/* The same for tasks that agree on the hosts and the sizes. */
uint32_t run_config_digest(const struct run_config *config);

/* How many founders this task starts. Each task has an equal share, with consecutive ids. */
uint32_t run_config_founders(const struct run_config *config);

/* How many slots this task has. A slot holds one process at a time: a founder or a spare, and then whichever
 * is started in its place. The founders' slots come first. */
uint32_t run_config_slots(const struct run_config *config);

/* Numbers a host's slots: the founders of all its tasks, and then their spares. Where tasks count as nodes,
 * each numbers its own. */
uint32_t run_config_local_rank(const struct run_config *config, uint32_t slot);

bool run_config_is_multi_task(const struct run_config *config);
bool run_config_has_private_daemon(const struct run_config *config);

/* Whether the tasks' private daemons form a cluster. */
bool run_config_has_own_cluster(const struct run_config *config);

#endif
