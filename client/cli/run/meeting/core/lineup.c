/* Sorts the tasks onto machines, by their addresses. Names need not resolve, and may be the same on all. */
#include "client/cli/run/meeting/core/lineup.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/cli/errors.h"
#include "proto/message.h"
#include "proto/text.h"

/* The host cannot tell which of its addresses the others can reach, but they have shown it one. */
static const char *address_of_host(const struct gathering *gathering)
{
    const Meeting__Hello *own = gathering->tasks[0]->hello;
    for (uint32_t i = 1; !own->address_is_given && i < gathering_size(gathering); i++)
        if (*gathering->tasks[i]->host_address)
            return gathering->tasks[i]->host_address;
    return own->address;
}

/* Returns its index. The lineup has room for one machine for each task. */
static uint32_t find_or_add_machine(Meeting__Lineup *lineup, const char *name, const char *address)
{
    uint32_t index = 0;
    while (index < lineup->n_machines && strcmp(lineup->machines[index]->address, address) != 0)
        index++;
    if (index == lineup->n_machines) {
        lineup->n_machines++;
        lineup->machines[index]->name = (char *)name;
        lineup->machines[index]->address = (char *)address;
    }
    return index;
}

static bool all_have_own_names(const Meeting__Lineup *lineup)
{
    for (size_t i = 0; i < lineup->n_machines; i++) {
        if (!*lineup->machines[i]->name)
            return false;
        for (size_t earlier = 0; earlier < i; earlier++)
            if (strcasecmp(lineup->machines[earlier]->name, lineup->machines[i]->name) == 0)
                return false;
    }
    return true;
}

static void place_tasks(const struct gathering *gathering, Meeting__Lineup *lineup)
{
    uint32_t size = gathering_size(gathering);
    const struct gathering_task **by_rank = allocated(calloc(size, sizeof(struct gathering_task *)));
    for (uint32_t i = 0; i < size; i++)
        by_rank[gathering->tasks[i]->rank] = gathering->tasks[i];
    const char *host_address = address_of_host(gathering);
    for (uint32_t rank = 0; rank < size; rank++) {
        assert(by_rank[rank]);
        const Meeting__Hello *hello = by_rank[rank]->hello;
        /* A guest beside the host may have come over loopback, which is of no use to the others. */
        bool has_own_address = hello->address_is_given || *by_rank[rank]->host_address;
        lineup->task_machines[rank] =
            find_or_add_machine(lineup, hello->name, has_own_address ? hello->address : host_address);
        lineup->asked_ranks[rank] = hello->has_rank ? hello->rank + 1 : 0;
        if (rank == 0)
            lineup->store_port = hello->store_port;
    }
    free(by_rank);
}

Meeting__Lineup *lineup_make(const struct gathering *gathering, const char *name, uint16_t voters_port)
{
    assert(gathering->state == GATHERING_STARTED);
    uint32_t size = gathering_size(gathering);
    Meeting__Machine *machines = allocated(calloc(size, sizeof *machines));
    Meeting__Lineup lineup = MEETING__LINEUP__INIT;
    lineup.name = (char *)name;
    lineup.voters_port = voters_port;
    lineup.machines = allocated(calloc(size, sizeof(Meeting__Machine *)));
    lineup.task_machines = allocated(calloc(size, sizeof *lineup.task_machines));
    lineup.n_task_machines = size;
    lineup.asked_ranks = allocated(calloc(size, sizeof *lineup.asked_ranks));
    lineup.n_asked_ranks = size;
    for (uint32_t i = 0; i < size; i++) {
        meeting__machine__init(&machines[i]);
        lineup.machines[i] = &machines[i];
    }
    place_tasks(gathering, &lineup);
    if (!all_have_own_names(&lineup))
        for (size_t i = 0; i < lineup.n_machines; i++)
            machines[i].name = machines[i].address;

    Meeting__Lineup *whole = allocated(message_try_clone(&lineup.base));
    free(machines);
    free(lineup.machines);
    free(lineup.task_machines);
    free(lineup.asked_ranks);
    return whole;
}

/* The machines are listed in the order of their first tasks, and each has one. */
static bool machines_are_valid(const Meeting__Lineup *lineup)
{
    size_t used = 0;
    for (size_t rank = 0; rank < lineup->n_task_machines; rank++) {
        if (lineup->task_machines[rank] > used)
            return false;
        if (lineup->task_machines[rank] == used)
            used++;
    }
    for (size_t i = 0; i < lineup->n_machines; i++)
        if (!hostlist_name_is_valid(lineup->machines[i]->name) ||
            !hostlist_name_is_valid(lineup->machines[i]->address))
            return false;
    return used == lineup->n_machines;
}

bool lineup_is_valid(const Meeting__Lineup *lineup, uint32_t own_rank, uint32_t tasks_min, uint32_t tasks_max)
{
    size_t tasks = lineup->n_task_machines;
    bool has_valid_ports = lineup->store_port > 0 && lineup->store_port <= UINT16_MAX &&
                           lineup->voters_port > 0 &&
                           lineup->voters_port <= UINT16_MAX - (HOST_VOTERS_MAX - 1);
    return tasks >= tasks_min && tasks <= tasks_max && own_rank < tasks && has_valid_ports &&
           lineup->n_asked_ranks == tasks && name_is_valid(lineup->name) && machines_are_valid(lineup);
}

static bool shares_machine(const Meeting__Lineup *lineup, uint32_t rank)
{
    for (uint32_t other = 0; other < lineup->n_task_machines; other++)
        if (other != rank && lineup->task_machines[other] == lineup->task_machines[rank])
            return true;
    return false;
}

/* How well a task fits that rank: 0 for not at all. A restarted pod may have another address, and with a
 * binding rank also another name. */
static int rate_fit(const Meeting__Lineup *lineup, uint32_t rank, const Meeting__Hello *hello,
                    const char *address)
{
    const Meeting__Machine *machine = lineup->machines[lineup->task_machines[rank]];
    bool has_asked_the_same = hello->has_rank && lineup->asked_ranks[rank] == hello->rank + 1;
    bool has_address = strcmp(machine->address, address) == 0;
    bool has_name = strcasecmp(machine->name, hello->name) == 0;
    if (hello->rank_is_binding ? !has_asked_the_same : !has_address && !has_name)
        return 0;
    if (!has_address && shares_machine(lineup, rank))
        return 0;
    /* Pods swap addresses, but not names. */
    return 1 + 4 * has_name + 2 * has_address + has_asked_the_same;
}

uint32_t lineup_find_old_rank(const Meeting__Lineup *lineup, const Meeting__Hello *hello, const char *address,
                              const bool *is_alive)
{
    uint32_t best = NO_RANK;
    int best_fit = 0;
    for (uint32_t rank = 0; rank < lineup->n_task_machines; rank++) {
        int fit = rate_fit(lineup, rank, hello, address);
        if (fit > best_fit || (fit > 0 && fit == best_fit && is_alive[best])) {
            best = rank;
            best_fit = fit;
        }
    }
    return best != NO_RANK && !is_alive[best] ? best : NO_RANK;
}

bool lineup_move_task(Meeting__Lineup *lineup, uint32_t rank, const char *address)
{
    Meeting__Machine *machine = lineup->machines[lineup->task_machines[rank]];
    if (!hostlist_name_is_valid(address))
        return false;
    free(machine->address); /* as protobuf-c has allocated it, since no valid address is empty */
    machine->address = allocated(strdup(address));
    return true;
}

struct host_address *lineup_fill_map(const Meeting__Lineup *lineup, uint32_t own_rank, struct task_map *map)
{
    assert(map->hosts.count == 0 && own_rank < lineup->n_task_machines);
    uint32_t count = (uint32_t)lineup->n_machines;
    map->hosts =
        (struct hostlist){.names = allocated(calloc(count, sizeof *map->hosts.names)), .count = count};
    struct host_address *addresses = allocated(calloc(count, sizeof *addresses));
    map->addresses = addresses;
    map->address_count = count;
    for (uint32_t host = 0; host < count; host++) {
        snprintf(map->hosts.names[host], sizeof *map->hosts.names, "%s", lineup->machines[host]->name);
        memcpy(addresses[host].name, map->hosts.names[host], sizeof addresses->name);
        snprintf(addresses[host].address, sizeof addresses->address, "%s", lineup->machines[host]->address);
    }

    map->tasks = (uint32_t)lineup->n_task_machines;
    map->rank = own_rank;
    map->host_tasks = allocated(calloc(count, sizeof *map->host_tasks));
    for (uint32_t rank = 0; rank < map->tasks; rank++) {
        uint32_t host = lineup->task_machines[rank];
        if (rank == own_rank)
            map->own = (struct task_id){.host = host, .local = map->host_tasks[host]};
        map->host_tasks[host]++;
    }
    return addresses;
}
