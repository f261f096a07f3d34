/* The old communicators that NCCL is freeing, each on the thread of its abort. Freeing takes up to a second,
 * and a live CUDA graph, a frozen process on the node or a stuck kernel can block it for ever. The reaper
 * tells a build what is left, and warns of an abort that takes too long.
 *
 * It needs no lock: only builds and operations use it, and the library runs those one at a time. */
#ifndef CLIENT_BACKENDS_NCCL_REAPER_H
#define CLIENT_BACKENDS_NCCL_REAPER_H

#include "client/backends/nccl/communicator.h"

enum { REAPER_ENTRIES_MAX = 8 };

enum reaper_entry_state {
    REAPER_WAITING,   /* for the abort to end */
    REAPER_OVERDUE,   /* still waiting, and the warning has been given */
    REAPER_FORGOTTEN, /* the communicator has been deleted */
};

struct reaper_entry {
    struct nccl_communicator *communicator;
    enum reaper_entry_state state;
    uint64_t since_us; /* when the reaper took it over */
};

struct nccl_reaper {
    struct reaper_entry entries[REAPER_ENTRIES_MAX]; /* oldest first */
    size_t count;
    uint32_t rebuild_timeout_ms; /* of the latest build */
};

/* Takes over a communicator that no thread is using any more, and starts to free it. */
void reaper_add(struct nccl_reaper *reaper, struct nccl_communicator *communicator);

/* Each of these first forgets the aborts that have ended. An entry is valid until the next call on the
 * reaper, and is NULL if there is none. */
size_t reaper_count(struct nccl_reaper *reaper);
const struct reaper_entry *reaper_newest(struct nccl_reaper *reaper);
const struct reaper_entry *reaper_oldest_with_untracked_kernel(struct nccl_reaper *reaper);

/* Whether an abort is overdue whose communicator went into a CUDA graph, which then probably still exists. */
bool reaper_is_held_up_by_graphs(struct nccl_reaper *reaper);

/* The age at which an abort is overdue, which means that something holds it up. */
uint32_t reaper_overdue_ms(const struct nccl_reaper *reaper);

/* The warning about an overdue abort, which is given once for each. NULL if none is due. */
const char *reaper_take_remark(struct nccl_reaper *reaper);

/* Forgets every abort. Those that have not ended go on by themselves. */
void reaper_abandon(struct nccl_reaper *reaper);

uint64_t reaper_entry_age_ms(const struct reaper_entry *entry);

/* A sentence that says that the abort has not ended, and names the likely cause. */
const char *reaper_entry_diagnosis(const struct reaper_entry *entry);

#endif
