/* The page that a member shares with its daemon, and every transition of its commit state.
 * The daemon trusts nothing in it. */
#ifndef PROTO_PAGE_H
#define PROTO_PAGE_H

#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#include "proto/bounds.h"
#include "proto/calls.h"
#include "proto/futex_event.h"

enum { PAGE_BYTES = 4096, PAGE_VERSION = 1, PAGE_MAGIC = 0x50524752 };
enum { EPOCH_BITS = 24, EPOCH_MAX = (1 << EPOCH_BITS) - 1 };
#define STEP_MAX ((UINT64_C(1) << 48) - 1)

/* A layout stands for the shape of a member's state. A member has none before its first begin, is unprotected
 * if it has no way to take newcomers, and is stateless if they need nothing. Any other value is a hash of its
 * protected sizes. */
enum { LAYOUT_UNDECLARED, LAYOUT_UNPROTECTED, LAYOUT_STATELESS };

/* The hash for a member with a sync callback, and nothing protected. */
#define LAYOUT_CALLBACK_ONLY (UINT64_C(1) << 63 | 1)

/* How far a member has come, and whether it may go on. It changes only as a whole, by compare-and-swap. */
struct commit_state {
    uint32_t epoch;       /* of the installed view; 0 before the first */
    uint32_t fence_epoch; /* the member may commit nothing in this epoch, or in an earlier one */
    uint64_t committed;   /* the count of rounds */
    uint64_t prepared;    /* committed, or one more while the member votes */
};

/* A Position, as of the member's latest heartbeat. It matters only once it has stood still for long. */
struct page_position {
    _Atomic uint64_t round;       /* the count of those committed */
    _Atomic uint64_t step;        /* that the application is in, or is to begin */
    _Atomic uint64_t still_ms;    /* since it last moved */
    _Atomic uint32_t doing;       /* an Rg__Position__Doing */
    _Atomic uint32_t collectives; /* entered in the open round */
    _Atomic uint32_t lead_us;     /* its usual time from a begin to the first collective; 0 if not known */
    char busy[NOTE_BYTES_MAX];    /* the reason for its long phase; empty if it is in none */
};

/* The member writes each field, unless the comment names the daemon. docs/protocol.md gives the offsets. */
struct page {
    /* A robust mutex that the member's heartbeat thread holds, so the kernel marks it when the process
     * dies. The daemon never locks it, since glibc keeps list pointers inside: it waits on the raw futex. */
    union {
        pthread_mutex_t mutex;
        _Atomic uint32_t futex;
        char room[64];
    } liveness_mutex;
    uint32_t magic;                 /* PAGE_MAGIC */
    uint32_t version;               /* PAGE_VERSION */
    _Atomic uint32_t member_beats;  /* rises with each heartbeat */
    _Atomic uint32_t daemon_beats;  /* the daemon's: rises while it has a coordinator */
    _Atomic uint32_t intact_epoch;  /* whose communicator could be shrunk now; 0 if none */
    _Atomic uint32_t stopped_epoch; /* the latest build that got as far as waiting for other members */
    _Alignas(64) union {
        unsigned __int128 commit_state; /* packed; the daemon writes only its fence_epoch */
        _Atomic uint64_t halves[2];     /* only to read */
    };
    _Atomic uint64_t non_step_rounds[2]; /* of the commit state's two rounds */
    struct page_position position;
    char build_note[NOTE_BYTES_MAX]; /* what the build waits for */
    _Atomic uint64_t layout;         /* from its first begin on */
    _Atomic uint64_t wanted_round;   /* the daemon's: it is to be told of local commits up to this one */
    _Atomic uint32_t dropped_epoch;  /* of the latest sync in which it began to overwrite its state */
    _Atomic uint32_t
        commits_locally;       /* it has done so, and the daemon must read this page in a vote (rule 6) */
    _Atomic uint32_t can_grow; /* its backend can grow a communicator */
    _Atomic uint64_t release;  /* the daemon's answer to the latest vote that asked for it here */
    struct futex_event wakeup; /* either side wakes the application's threads with it */
    struct call_log calls;     /* the collectives of the open round */
    _Atomic uint32_t allows_restart; /* its program has called regroup_allow_restart */
    _Atomic uint32_t begun_epoch;    /* the latest view in which its program began a round */
    _Atomic uint64_t commit_us;      /* CLOCK_MONOTONIC at its latest commit, from which lost time counts */
};

static inline bool commit_state_is_fenced(struct commit_state commit_state)
{
    return commit_state.fence_epoch >= commit_state.epoch;
}

/* The count of non-step rounds that goes with a round. The member sets it before the commit state names that
 * round. Rounds share two entries, but a fenced member gets no further, so the daemon reads the right ones.
 */
static inline _Atomic uint64_t *page_non_step_rounds(struct page *page, uint64_t round)
{
    return &page->non_step_rounds[round % 2];
}

/* The value of page.release for this round. Only the round's low 40 bits fit, which is enough to tell it from
 * the release before. */
static inline uint64_t page_release_of(uint32_t epoch, uint64_t round)
{
    return round << EPOCH_BITS | epoch;
}

struct commit_state page_read(struct page *page);

/* The commit state without its rounds. Both epochs are in one half, which a plain load can read. */
static inline struct commit_state page_epochs(const struct page *page)
{
    uint64_t half = page->halves[1];
    return (struct commit_state){.epoch = half & EPOCH_MAX, .fence_epoch = half >> EPOCH_BITS & EPOCH_MAX};
}

static inline bool page_is_fenced(const struct page *page)
{
    return commit_state_is_fenced(page_epochs(page));
}

/* The daemon's transition (rule 1): raises fence_epoch and reads the commit state in one atomic step. Fails
 * if the member keeps rewriting the commit state, which an honest one cannot do. */
bool page_fence(struct page *page, uint32_t epoch, struct commit_state *seen);

/* The member's transitions. round is the count that each leads to, and epoch is the one in which that round
 * began. These three fail, and change nothing, if the commit state is fenced or stands elsewhere (rule 4):
 *
 *     committed = round - 1  --page_prepare-->  prepared = round  --page_commit-->  committed = round
 *     committed = round - 1  --page_commit_locally------------------------------->  committed = round
 */
bool page_prepare(struct page *page, uint32_t epoch, uint64_t round);
bool page_commit(struct page *page, uint32_t epoch, uint64_t round);
bool page_commit_locally(struct page *page, uint32_t epoch, uint64_t round);

/* Starts a view at this round, from any commit state. It keeps the fence (rule 1). */
void page_install(struct page *page, uint32_t epoch, uint64_t round);

/* Whether the kernel has marked the member's heartbeat thread as dead. */
bool page_owner_died(const struct page *page);

#endif
