#include "daemon/io/memory.h"

#include <malloc.h>
#include <stdlib.h>

#include <openssl/crypto.h>
#include <raft.h>
#include <uv.h>

#include "daemon/core/base.h"
#include "daemon/core/reserve.h"
#include "daemon/io/log.h"

/* libuv aborts if some of its allocations fail, and libraft cannot go on after any. */

static void *resize(void *old, size_t size)
{
    return reallocate(old, size, 1);
}

static void *take(size_t size)
{
    return resize(NULL, size);
}

static void *take_for_raft(void *unused, size_t size)
{
    return take(size);
}

static void *take_zeroed_for_raft(void *unused, size_t count, size_t size)
{
    return allocate(count, size);
}

static void *resize_for_raft(void *unused, void *old, size_t size)
{
    return resize(old, size);
}

/* OpenSSL fails the one link. */

static void *take_for_tls(size_t size, const char *file, int line)
{
    return size ? try_reallocate(NULL, size) : NULL;
}

static void free_for_tls(void *memory, const char *file, int line)
{
    free(memory);
}

static void *resize_for_tls(void *old, size_t size, const char *file, int line)
{
    if (size)
        return try_reallocate(old, size);
    free(old);
    return NULL;
}

void memory_open(void)
{
    /* Or each thread that allocates would take 64 MiB of address space. */
    mallopt(M_ARENA_MAX, 1);
    static struct raft_heap heap;
    heap = *raft_heap_get();
    heap.malloc = take_for_raft;
    heap.calloc = take_zeroed_for_raft;
    heap.realloc = resize_for_raft;
    raft_heap_set(&heap);
    uv_replace_allocator(take, resize, allocate, free);
    CRYPTO_set_mem_functions(take_for_tls, resize_for_tls, free_for_tls);
    memory_review();
}

void memory_review(void)
{
    static bool was_short;
    reserve_fill();
    if (memory_is_short() == was_short)
        return;
    was_short = !was_short;
    if (was_short)
        log_line(LOG_LEVEL_ERROR, "short of memory: refusing new members, groups and queries for now");
    else
        log_line(LOG_LEVEL_WARNING, "no longer short of memory");
}
