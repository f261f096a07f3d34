/* Derives names, voters and ports from a job's tasks. */
#include "client/cli/run/config/task_map.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A job gets one of PORT_BLOCKS blocks of HOST_VOTERS_MAX ports, from 20000 to 32002. That is below the ports
 * that Linux gives to outgoing connections.
 *
 * Slurm's numbers are counted and not hashed, so that neighbours never get the same block: not up to 4,001
 * steps of one job, and not the first 61 steps of 65 consecutive jobs. Other pairs collide once in 4,001
 * times, which matters only if their voters share a node. The count and the stride are prime. */
enum { PORT_FIRST = 20000, PORT_BLOCKS = 4001, JOB_STRIDE = 61 };

#define FNV_OFFSET_BASIS 2166136261U
#define FNV_PRIME 16777619U

void task_map_free(struct task_map *map)
{
    hostlist_free(&map->hosts);
    free(map->host_tasks);
}

bool task_map_is_multi_task(const struct task_map *map)
{
    return map->tasks > 1;
}

uint32_t task_map_tasks_on_own_host(const struct task_map *map)
{
    if (!task_map_is_multi_task(map))
        return 1;
    return map->host_tasks[map->own.host];
}

struct task_node_name task_map_node_name(const struct task_map *map, struct task_id task)
{
    assert(task.host < map->hosts.count);
    struct task_node_name name;
    const char *host = map->hosts.names[task.host];
    if (map->host_tasks[task.host] == 1)
        snprintf(name.text, sizeof name.text, "%s", host);
    else
        snprintf(name.text, sizeof name.text, "%s/%" PRIu32, host, task.local);
    return name;
}

/* Five voters survive the loss of two, and three that of one. Fewer than three hosts cannot survive the loss
 * of any one of them, but three tasks on them can survive that of a task. Two voters would be worse than one,
 * since a quorum would need both. */
static uint32_t count_wanted_voters(const struct task_map *map)
{
    if (map->hosts.count >= 5)
        return 5;
    if (map->tasks >= 3)
        return 3;
    return 1;
}

uint32_t task_map_voters(const struct task_map *map, struct task_id voters[JOB_VOTERS_MAX])
{
    uint32_t hosts = map->hosts.count;
    assert(hosts > 0);
    uint32_t wanted = count_wanted_voters(map);
    if (hosts >= wanted) {
        /* Far apart in the list, since neighbours tend to share a rack. */
        for (uint32_t i = 0; i < wanted; i++)
            voters[i] = (struct task_id){.host = i * hosts / wanted, .local = 0};
        return wanted;
    }
    /* The first task of each host, then the second, and so on. */
    uint32_t count = 0;
    for (uint32_t local = 0; count < wanted; local++)
        for (uint32_t host = 0; host < hosts && count < wanted; host++)
            if (local < map->host_tasks[host])
                voters[count++] = (struct task_id){.host = host, .local = local};
    return count;
}

uint32_t task_map_vital_host(const struct task_map *map)
{
    struct task_id voters[JOB_VOTERS_MAX];
    uint32_t count = task_map_voters(map, voters);
    for (uint32_t i = 0; i < count; i++) {
        uint32_t beside = 0;
        for (uint32_t other = 0; other < count; other++)
            beside += voters[other].host == voters[i].host;
        if (2 * beside > count)
            return voters[i].host;
    }
    return NO_HOST;
}

bool task_map_may_vote(const struct task_map *map)
{
    return map->own.local < HOST_VOTERS_MAX;
}

/* FNV-1a. It takes the text's final zero too, so that "ab", "c" differs from "a", "bc". */
static uint32_t digest_add(uint32_t digest, const char *text)
{
    size_t length = strlen(text);
    for (size_t i = 0; i <= length; i++)
        digest = (digest ^ (unsigned char)text[i]) * FNV_PRIME;
    return digest;
}

uint32_t task_map_digest(const struct task_map *map)
{
    uint32_t digest = FNV_OFFSET_BASIS;
    for (uint32_t host = 0; host < map->hosts.count; host++) {
        /* The name of a task past the host's last holds both the host and its count of tasks. */
        struct task_id past_last = {.host = host, .local = map->host_tasks[host]};
        digest = digest_add(digest, task_map_node_name(map, past_last).text);
    }
    return digest;
}

uint32_t task_map_job_digest(const struct task_map *map, char *const *program)
{
    uint32_t digest = task_map_digest(map);
    for (; *program; program++)
        digest = digest_add(digest, *program);
    return digest;
}

uint16_t task_map_default_port(const struct task_map *map, const char *group)
{
    uint64_t number;
    if (map->under_slurm)
        number = (uint64_t)map->slurm_job * JOB_STRIDE + map->slurm_step;
    else
        number = digest_add(task_map_digest(map), group);
    return PORT_FIRST + HOST_VOTERS_MAX * (number % PORT_BLOCKS);
}

uint16_t task_map_next_default_port(uint16_t port)
{
    assert(port >= PORT_FIRST);
    return PORT_FIRST + (port - PORT_FIRST + HOST_VOTERS_MAX) % (HOST_VOTERS_MAX * PORT_BLOCKS);
}

uint16_t task_map_store_port(uint16_t voters_port)
{
    /* One for each block, just below the blocks. */
    return PORT_FIRST - PORT_BLOCKS + voters_port / HOST_VOTERS_MAX % PORT_BLOCKS;
}

const char *task_map_host_address(const struct task_map *map, uint32_t host)
{
    if (map->hosts.count <= 1)
        return "127.0.0.1";
    assert(host < map->hosts.count);
    for (uint32_t i = 0; i < map->address_count; i++)
        if (strcmp(map->addresses[i].name, map->hosts.names[host]) == 0)
            return map->addresses[i].address;
    return map->hosts.names[host];
}

struct task_voter_address task_map_voter_address(const struct task_map *map, struct task_id task,
                                                 uint16_t port)
{
    const char *host = task_map_host_address(map, task.host);
    unsigned task_port = port + task.local;
    bool is_ipv6 = strchr(host, ':') != NULL;
    struct task_voter_address address;
    if (is_ipv6)
        snprintf(address.text, sizeof address.text, "[%s]:%u", host, task_port);
    else
        snprintf(address.text, sizeof address.text, "%s:%u", host, task_port);
    return address;
}
