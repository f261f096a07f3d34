/* The cluster and the job that a seed runs. */
#include "tests/sim/sim.h"

static void draw_job(struct sim_setup *setup)
{
    static const uint32_t units[] = {1, 1, 1, 2, 2, 3};
    static const uint64_t states[] = {LAYOUT_UNPROTECTED, LAYOUT_STATELESS, LAYOUT_PROTECTED,
                                      LAYOUT_PROTECTED, LAYOUT_PROTECTED};
    uint32_t unit = units[random_between(0, 5)];
    uint32_t units_min = unit > 1 && random_one_in(8) ? 1 : 2;
    uint32_t units_max = unit > 1 ? FOUNDERS_MAX / unit : 5;
    uint32_t size = unit * (uint32_t)random_between(units_min, units_max);
    setup->unit = unit;
    setup->founders = (int)size;
    setup->min_size = random_one_in(3) ? (uint32_t)random_between(1, size) : 1;
    setup->max_size = size + (random_one_in(2) ? unit : 0);
    if (random_one_in(4)) { /* so that no rank may change */
        setup->min_size = size;
        setup->max_size = size;
    }
    setup->state = states[random_between(0, 4)];
    setup->buddies = random_one_in(3);
    if (setup->buddies)
        setup->state = random_one_in(2) ? LAYOUT_CALLBACK_ONLY : LAYOUT_PROTECTED;
    bool can_catch_up = setup->state == LAYOUT_STATELESS || (setup->state == LAYOUT_PROTECTED && unit == 1);
    bool may_commit_locally = can_catch_up && !setup->buddies;
    setup->commits = may_commit_locally ? random_between(ALL_VOTED, MIXED_BY_MEMBER) : ALL_VOTED;
    setup->become_spare = random_one_in(2);
    setup->can_grow = !random_one_in(4);
    setup->split_count = random_one_in(2) ? 0 : random_between(1, SIM_SPLITS_MAX);
    for (size_t i = 0; i < setup->split_count; i++) {
        setup->splits[i].stride = (uint32_t)random_between(1, 2);
        setup->splits[i].size = random_one_in(2) ? 0 : (uint32_t)random_between(2, 3);
        setup->splits[i].from_step = random_one_in(2) ? 0 : random_between(1, 12);
    }
}

/* The founders are spread over as many nodes as there can be, so that relays have several leaves. */
static void draw_tree(struct sim_setup *setup)
{
    setup->relay_from = 2;
    setup->daemons = DAEMONS_MAX;
    int first_home = (int)random_between(0, DAEMONS_MAX - 1);
    for (int id = 0; id < setup->founders; id++)
        setup->homes[id] = (first_home + id) % DAEMONS_MAX;
    if (random_one_in(4))
        setup->older_daemons = 1U << random_between(0, DAEMONS_MAX - 1);
}

struct sim_setup setup_draw(bool is_gentle)
{
    static const int voters[] = {1, 3, 3, 3, 3, 5};
    struct sim_setup setup = {.voters = voters[random_between(0, 5)], .erratic = true};
    setup.daemons = setup.voters + (int)random_between(0, 2);
    draw_job(&setup);
    for (int id = 0; id < setup.founders; id++)
        setup.homes[id] = (int)random_between(0, setup.daemons - 1);
    setup.snapshot_entries = random_one_in(4) ? 0 : (uint32_t)random_between(1, 6);
    setup.rebuild = (Rg__Rebuild)random_between(RG__REBUILD__REBUILD_AUTO, RG__REBUILD__REBUILD_INIT);
    setup.kill_excluded = random_one_in(2);
    setup.has_non_step_rounds = random_one_in(2);
    setup.impatient = !is_gentle && random_one_in(5);
    setup.latency_us = random_between(50, random_one_in(2) ? 500 : 4 * MS);
    setup.disk_us = random_between(50, random_one_in(2) ? MS : 20 * MS);
    setup.compute_us = random_between(20 * MS, 150 * MS);
    setup.sets_steps = setup.has_non_step_rounds && setup.commits == ALL_VOTED && random_one_in(2);
    if (setup.voters > 1 && random_one_in(4))
        setup.replace_after_ms = (uint32_t)random_between(SILENCE_MS / 4, SILENCE_MS);
    if (random_one_in(3))
        draw_tree(&setup);
    return setup;
}
