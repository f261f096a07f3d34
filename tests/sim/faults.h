/* What the files of faults share. Each fault marks whom it gives the daemons a reason to exclude. */
#ifndef TESTS_SIM_FAULTS_H
#define TESTS_SIM_FAULTS_H

#include "tests/sim/sim.h"

enum {
    BRIEF_MS = SILENCE_MS * 3 / 10, /* an outage that must cost no member */
    LONG_MS = SILENCE_MS * 5 / 2,
    REST_MS = SILENCE_MS * 6 / 10, /* from the end of an outage until it counts no more */
    LASTING_MS = SILENCE_MS * 8,   /* a bad link, for long enough to be found */
    FLAPPING_OUTAGES = 4,
};

struct sim_fault {
    struct timer end;
    struct timer flap;
    bool is_down; /* a link that flaps */
    uint64_t duration_us;
    struct sim_daemon *daemon, *other;
    struct worker *worker;
    int *counters[DAEMONS_MAX * DAEMONS_MAX]; /* those that it raised */
    size_t counter_count;
    unsigned crashed; /* a bit for each daemon that it starts again */
    bool undrains;
};

extern struct fault_plan {
    struct sim_fault faults[FAULTS_MAX];
    int started, active;
    bool has_bad_newcomers;
    bool is_gentle; /* no fault may cost a member */
    bool has_lost_a_node;
    int nodes_gone; /* for good */
    uint64_t kinds; /* a bit for each that this seed uses: a few kinds at a time meet more often */
    uint64_t long_one_in, planned_in_six; /* how many faults last long, and how many are planned changes */
    enum cue awaited;                     /* the next fault strikes just after this */
    /* When the latest outage of each daemon and each worker counts no more. */
    uint64_t rested_us[DAEMONS_MAX], worker_rested_us[WORKERS_MAX];
} fault_plan;

/* faults.c */

/* Until the fault ends. */
void fault_raise_counter(struct sim_fault *fault, int *counter);

/* Outages that follow each other closely add up. */
bool fault_is_too_much(const struct sim_fault *fault, uint64_t harmless_ms, uint64_t *rested_us);

/* Notes an outage of this daemon, which must cost no member unless it is too much. */
void fault_disturb(const struct sim_fault *fault, struct sim_daemon *daemon, uint64_t harmless_ms);

/* One of its links to a voter was down, through whichever end's fault. */
void fault_count_outage(struct sim_daemon *daemon);

/* link_faults.c */

void fault_stall_link(struct sim_fault *fault);
void fault_reset_links(struct sim_fault *fault);
void fault_partition(struct sim_fault *fault);
void fault_cut_everything(struct sim_fault *fault);
void fault_cut_paths(struct sim_fault *fault);
void fault_flap_link(struct sim_fault *fault);
void fault_lose_packets(struct sim_fault *fault);

/* These give no reason to exclude anybody, however long they last. */
void fault_stall_relay_link(struct sim_fault *fault);
void fault_reset_relay_link(struct sim_fault *fault);
void fault_wall_off_relay(struct sim_fault *fault);

/* node_faults.c */

void fault_restart_daemon(struct sim_fault *fault);
void fault_restart_voters(struct sim_fault *fault);
void fault_pause_daemon(struct sim_fault *fault);
void fault_stall_disk(struct sim_fault *fault);
void fault_fill_disk(struct sim_fault *fault);
void fault_wipe_voter(struct sim_fault *fault);
void fault_lose_node(struct sim_fault *fault);

/* member_faults.c */

void fault_pause_member(struct sim_fault *fault);
void fault_suspend_job(struct sim_fault *fault);
void fault_deafen_member(struct sim_fault *fault);
void fault_stall_builder(struct sim_fault *fault);
void fault_hang_application(struct sim_fault *fault);
void fault_resign(struct sim_fault *fault);
void fault_fail_group(struct sim_fault *fault);
void fault_crash_member(struct sim_fault *fault);
void fault_leave_early(struct sim_fault *fault);
void fault_fail_backend(struct sim_fault *fault);

/* planned_faults.c */

void fault_start_newcomer(struct sim_daemon *home);
void fault_add_newcomers(struct sim_fault *fault);
void fault_shrink(struct sim_fault *fault);
void fault_evict(struct sim_fault *fault);
void fault_drain(struct sim_fault *fault);

#endif
