/* Numbers the remaining tasks and their hosts afresh. */
#include "client/cli/run/core/remaining_tasks.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/errors.h"

static bool has_empty_seat(const struct task_roster *roster)
{
    for (uint32_t seat = 0; seat < roster->seat_count; seat++)
        if (roster->seats[seat].state == SEAT_EMPTY)
            return true;
    return false;
}

static void map_remaining_tasks(const struct task_map *launch, const struct task_roster *roster,
                                struct task_map *map)
{
    map->hosts = (struct hostlist){.names = allocated(calloc(launch->hosts.count, sizeof *map->hosts.names))};
    map->host_tasks = allocated(calloc(launch->hosts.count, sizeof *map->host_tasks));
    map->tasks = 0;
    uint32_t seat = 0;
    for (uint32_t host = 0; host < launch->hosts.count; host++) {
        uint32_t kept = 0;
        for (uint32_t local = 0; local < launch->host_tasks[host]; local++, seat++) {
            if (roster->seats[seat].state == SEAT_EMPTY)
                continue;
            if (seat == roster->own_seat) {
                map->rank = map->tasks;
                map->own = (struct task_id){.host = map->hosts.count, .local = kept};
            }
            kept++;
            map->tasks++;
        }
        if (kept == 0)
            continue;
        memcpy(map->hosts.names[map->hosts.count], launch->hosts.names[host], sizeof *map->hosts.names);
        map->host_tasks[map->hosts.count++] = kept;
    }
}

struct run_config *remaining_config_create(const struct run_config *launch, const struct task_roster *roster)
{
    assert(!roster_leaves_out_own_task(roster));
    if (!has_empty_seat(roster))
        return NULL;
    struct run_config *config = allocated(malloc(sizeof *config));
    *config = *launch;
    map_remaining_tasks(&launch->task_map, roster, &config->task_map);
    uint64_t tasks = config->task_map.tasks;
    config->size = (uint32_t)(tasks * run_config_founders(launch));
    /* Leaves room for the members of a task that comes back. */
    if (config->max_size == 0)
        config->max_size = launch->size;
    config->spares = (uint32_t)(tasks * launch->spares / launch->task_map.tasks);
    return config;
}

void remaining_config_free(struct run_config *config)
{
    if (!config)
        return;
    task_map_free(&config->task_map);
    free(config);
}
