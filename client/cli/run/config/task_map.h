/* Which tasks a job has on which hosts, and what follows from that: the names of their daemons, the voters,
 * and their ports. A task is one 'regroup run'. Each works out the same answers, so none has to ask another.
 * No I/O. */
#ifndef CLIENT_CLI_RUN_CONFIG_TASK_MAP_H
#define CLIENT_CLI_RUN_CONFIG_TASK_MAP_H

#include <stdbool.h>
#include <stdint.h>

#include "client/cli/run/config/hostlist.h"

enum {
    TASK_SLOTS_MAX = 4096, /* founders and spares of one task */
    JOB_VOTERS_MAX = 5,
    VOTER_SILENCE_MS = 3000, /* after which a private cluster replaces a voter */
    HOST_VOTERS_MAX = 3,     /* and so the ports that a job may need on one host */
};

#define NO_HOST UINT32_MAX

struct task_id {
    uint32_t host;  /* its host's index in the list */
    uint32_t local; /* its number among that host's tasks */
};

/* How to reach a host whose name may not resolve. */
struct host_address {
    char name[HOST_BYTES_MAX + 1];
    char address[HOST_BYTES_MAX + 1];
};

struct task_map {
    struct hostlist hosts; /* may be empty if there is one task */
    uint32_t *host_tasks;  /* how many each host has */
    uint32_t tasks;        /* how many there are in all */
    uint32_t rank;         /* this task's number among them */
    struct task_id own;

    /* Borrowed. A host that is not among them is reached by its name. */
    const struct host_address *addresses;
    uint32_t address_count;

    bool tasks_are_nodes; /* as under torchrun, even those that share a host number their members from 0 */
    bool is_from_meeting; /* until that has been held, the map has only this task */

    bool under_slurm; /* srun has started several tasks; the numbers below are 0 otherwise, or if they met */
    uint32_t slurm_job, slurm_step;
    uint32_t slurm_restarts; /* how often the job was requeued */
};

struct task_node_name {
    char text[HOST_BYTES_MAX + 16];
};

struct task_voter_address {
    char text[HOST_BYTES_MAX + 16];
};

void task_map_free(struct task_map *map);

bool task_map_is_multi_task(const struct task_map *map);

/* This one included. */
uint32_t task_map_tasks_on_own_host(const struct task_map *map);

/* Each task has a private daemon: "gpu01", or "gpu01/2" where tasks share a host. */
struct task_node_name task_map_node_name(const struct task_map *map, struct task_id task);

/* Those that the job starts with. Returns how many there are. */
uint32_t task_map_voters(const struct task_map *map, struct task_id voters[JOB_VOTERS_MAX]);

/* The host that has a majority of them, and whose loss thus ends the job; or NO_HOST. */
uint32_t task_map_vital_host(const struct task_map *map);

/* Whether this task has a port, and so is one of them or can replace one that is lost. */
bool task_map_may_vote(const struct task_map *map);

/* The same for the same tasks on the same hosts. */
uint32_t task_map_digest(const struct task_map *map);

/* Likewise, if they also run the same program with the same arguments. */
uint32_t task_map_job_digest(const struct task_map *map, char *const *program);

/* A voter listens on this plus its number among its host's tasks. */
uint16_t task_map_default_port(const struct task_map *map, const char *group);

/* Another default, in place of one that is taken. */
uint16_t task_map_next_default_port(uint16_t port);

/* For the MASTER_PORT of tasks that have not met. Jobs whose voters' ports differ get different ones. */
uint16_t task_map_store_port(uint16_t voters_port);

/* The name or address by which every task reaches that host. */
const char *task_map_host_address(const struct task_map *map, uint32_t host);

/* "gpu01:20000", "[fd00::1]:20000" */
struct task_voter_address task_map_voter_address(const struct task_map *map, struct task_id task,
                                                 uint16_t port);

#endif
