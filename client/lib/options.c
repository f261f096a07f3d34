/* Each option comes from the caller, or else from regroup's own variable, the launcher's, or the default. */
#include "client/lib/options.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/text.h"
#include "proto/validation.h"

enum {
    JOIN_TIMEOUT_MS = 5 * 60000,
    NEWCOMER_TIMEOUT_MS = 5 * 60000,
    STALL_TIMEOUT_MS = 10 * 60000,
    REBUILD_TIMEOUT_MS = 2 * 60000
};

/* The size of regroup_backend in release 0.1.0, whose last function was export_config. */
#define BACKEND_BYTES_MIN (offsetof(regroup_backend, export_config) + sizeof(void *))

/* Likewise of regroup_options, whose last field was cancelled. */
#define OPTIONS_BYTES_MIN offsetof(regroup_options, buddies)

enum { OPTIONS_BYTES_MAX = 4096 }; /* anything larger is an uninitialised field */

/* The names of the variables through which a launcher describes a process. */
struct launcher_variables {
    const char *member;
    const char *size;
    const char *job;     /* the launcher's id for all of the processes */
    const char *attempt; /* tells apart the runs under that id; may be NULL */
};

/* Innermost first: torchrun and mpirun often run inside a Slurm job. */
static const struct launcher_variables launchers[] = {
    {.member = "RANK",
     .size = "WORLD_SIZE",
     .job = "TORCHELASTIC_RUN_ID",
     .attempt = "TORCHELASTIC_RESTART_COUNT"},
    {.member = "OMPI_COMM_WORLD_RANK", .size = "OMPI_COMM_WORLD_SIZE", .job = "PMIX_NAMESPACE"},
    {.member = "SLURM_PROCID", .size = "SLURM_NTASKS", .job = "SLURM_JOB_ID", .attempt = "SLURM_STEP_ID"},
};

/* NULL if the variable is unset or empty, or if name is NULL. */
static const char *variable(const char *name)
{
    if (!name)
        return NULL;
    const char *value = getenv(name);
    if (!value || !*value)
        return NULL;
    return value;
}

/* Without a launcher, every name is NULL. */
static struct launcher_variables find_launcher(void)
{
    for (size_t i = 0; i < sizeof launchers / sizeof *launchers; i++)
        if (variable(launchers[i].member))
            return launchers[i];
    return (struct launcher_variables){0};
}

static bool refuse_variable(const char *name, const char *wanted)
{
    regroup_fail(REGROUP_INVALID, "%s is '%.100s', and must be %s", name, variable(name), wanted);
    return false;
}

/* Each fill function leaves alone a field that the caller has set. It returns false, with the last error set,
 * if the variable is malformed. */

static bool fill_number(int *field, int unset, const char *name)
{
    const char *text = variable(name);
    if (*field != unset || !text)
        return true;
    uint64_t number;
    if (!number_parse(text, INT_MAX, &number) || (int)number == unset)
        return refuse_variable(name, unset == 0 ? "a whole number above 0" : "a whole number");
    *field = (int)number;
    return true;
}

static bool fill_duration(uint32_t *field, const char *name, uint32_t default_ms)
{
    if (*field != 0)
        return true;
    const char *text = variable(name);
    if (!text) {
        *field = default_ms;
        return true;
    }
    uint64_t ms;
    if (!duration_parse(text, &ms) || ms == 0 || ms > UINT32_MAX)
        return refuse_variable(name, "a duration from 1ms to 49d, with its unit, such as 30s or 10min");
    *field = (uint32_t)ms;
    return true;
}

/* The field ends up as 0 or 1. */
static bool fill_switch(int *field, const char *name)
{
    const char *text = variable(name);
    bool is_on = *field != 0;
    if (!is_on && text && !boolean_parse(text, &is_on))
        return refuse_variable(name, "true or false");
    *field = is_on;
    return true;
}

/* For a switch whose default is neither true nor false, and whose false is -1. */
static bool fill_three_way_switch(int *field, const char *name)
{
    if (*field != 0 || !variable(name))
        return true;
    if (!fill_switch(field, name))
        return false;
    if (*field == 0)
        *field = -1;
    return true;
}

static bool fill_rebuild(regroup_rebuild *field, const char *name)
{
    if (*field != REGROUP_REBUILD_UNSET)
        return true;
    const char *text = variable(name);
    if (!text) {
        *field = REGROUP_REBUILD_AUTO;
        return true;
    }
    for (regroup_rebuild rebuild = REGROUP_REBUILD_AUTO; rebuild <= REGROUP_REBUILD_INIT; rebuild++) {
        if (strcasecmp(text, rebuild_name((Rg__Rebuild)rebuild)) == 0) {
            *field = rebuild;
            return true;
        }
    }
    return refuse_variable(name, "auto, shrink or init");
}

static void fill_name(struct resolved_options *resolved, const struct launcher_variables *launcher)
{
    const char *name = resolved->given.name;
    if (!name)
        name = variable("REGROUP_NAME");
    if (name) {
        snprintf(resolved->name, sizeof resolved->name, "%s", name);
        return;
    }
    /* torchrun says "none" if it was given no id, so all such jobs would have one name. */
    const char *job = variable(launcher->job);
    if (!job || strcmp(job, "none") == 0)
        return;
    const char *attempt = variable(launcher->attempt);
    if (attempt)
        snprintf(resolved->name, sizeof resolved->name, "%s.%s", job, attempt);
    else
        snprintf(resolved->name, sizeof resolved->name, "%s", job);
}

static bool fill_from_environment(struct resolved_options *resolved)
{
    regroup_options *options = &resolved->given;
    struct launcher_variables launcher = find_launcher();
    fill_name(resolved, &launcher);
    return fill_number(&options->member, -1, "REGROUP_MEMBER") &&
           fill_number(&options->member, -1, launcher.member) &&
           fill_number(&options->size, 0, "REGROUP_SIZE") && fill_number(&options->size, 0, launcher.size) &&
           fill_number(&options->min_size, 0, "REGROUP_MIN_SIZE") &&
           fill_number(&options->max_size, 0, "REGROUP_MAX_SIZE") &&
           fill_number(&options->unit, 0, "REGROUP_UNIT") &&
           fill_switch(&options->newcomer, "REGROUP_NEWCOMER") &&
           fill_switch(&options->stateless, "REGROUP_STATELESS") &&
           fill_switch(&options->buddies, "REGROUP_BUDDIES") &&
           fill_switch(&options->become_spare, "REGROUP_BECOME_SPARE") &&
           fill_duration(&options->newcomer_timeout_ms, "REGROUP_NEWCOMER_TIMEOUT", NEWCOMER_TIMEOUT_MS) &&
           fill_rebuild(&options->rebuild, "REGROUP_REBUILD") &&
           fill_duration(&options->join_timeout_ms, "REGROUP_JOIN_TIMEOUT", JOIN_TIMEOUT_MS) &&
           fill_duration(&options->stall_timeout_ms, "REGROUP_STALL_TIMEOUT", STALL_TIMEOUT_MS) &&
           fill_duration(&options->rebuild_timeout_ms, "REGROUP_REBUILD_TIMEOUT", REBUILD_TIMEOUT_MS) &&
           fill_three_way_switch(&options->wait_for_abort, "REGROUP_WAIT_FOR_ABORT");
}

static regroup_result refuse_unknown_option(void)
{
    return regroup_fail(REGROUP_INVALID, "an option is set that libregroup %s does not have: upgrade it",
                        REGROUP_VERSION);
}

/* A caller built against an earlier header has a shorter struct, and the rest of the copy is left as it is.
 * One built against a later header may have a longer one, as long as it uses nothing new. */
static regroup_result copy_of_any_version(const void *given, const char *initialiser, void *copy, size_t size,
                                          size_t size_min)
{
    size_t given_size = *(const size_t *)given;
    if (given_size < size_min || given_size > OPTIONS_BYTES_MAX)
        return regroup_fail(REGROUP_INVALID, "the options were not initialised with %s", initialiser);
    for (size_t at = size; at < given_size; at++)
        if (((const char *)given)[at])
            return refuse_unknown_option();
    memcpy(copy, given, given_size < size ? given_size : size);
    return REGROUP_OK;
}

regroup_result options_copy(const void *given, const char *initialiser, void *copy, size_t size)
{
    return copy_of_any_version(given, initialiser, copy, size, size);
}

static regroup_result check_buddies(const regroup_options *options, size_t given_size)
{
    if (!options->buddies)
        return REGROUP_OK;
    if (given_size <= OPTIONS_BYTES_MIN)
        return regroup_fail(
            REGROUP_INVALID,
            "REGROUP_BUDDIES is set, and the program was built against a regroup.h without buddies");
    if (!options->sync)
        return regroup_fail(REGROUP_INVALID,
                            "options.buddies needs a sync callback, which restores the copies");
    return REGROUP_OK;
}

static regroup_result check_backend(const regroup_backend *backend)
{
    if (!backend)
        return regroup_fail(REGROUP_INVALID,
                            "options.backend is not set: use regroup_backend_nccl or regroup_backend_tcp");
    bool is_complete = backend->struct_size >= BACKEND_BYTES_MIN && backend->name && backend->open &&
                       backend->can_shrink && backend->build && backend->stop && backend->close;
    if (!is_complete)
        return regroup_fail(REGROUP_INVALID, "options.backend lacks its struct_size, its name or a function");
    return REGROUP_OK;
}

static regroup_result missing(const char *field, const char *name)
{
    return regroup_fail(REGROUP_INVALID,
                        "options.%s is not set, nor is %s: set one, or launch with 'regroup run'", field,
                        name);
}

static int min_size_of(const regroup_options *options)
{
    if (options->min_size == -1)
        return options->size;
    if (options->min_size == 0)
        return options->size - options->size / 2; /* half, rounded up */
    return options->min_size;
}

static void make_join(struct resolved_options *resolved)
{
    const regroup_options *options = &resolved->given;
    Rg__Settings *settings = &resolved->settings;
    rg__settings__init(settings);
    settings->size = (uint32_t)options->size;
    settings->min_size = (uint32_t)min_size_of(options);
    settings->backend = (char *)options->backend->name;
    settings->rebuild = (Rg__Rebuild)options->rebuild;
    settings->start_step = options->start_step;
    settings->stall_timeout_ms = options->stall_timeout_ms;
    settings->rebuild_timeout_ms = options->rebuild_timeout_ms;
    settings->max_size = (uint32_t)(options->max_size ? options->max_size : options->size);
    settings->unit = (uint32_t)(options->unit ? options->unit : 1);
    settings->newcomer_timeout_ms = options->newcomer_timeout_ms;
    settings->stream_priority = options->stream_priority;
    settings->buddies = options->buddies;
    rg__join__init(&resolved->join);
    resolved->join.name = resolved->name;
    resolved->join.member = options->newcomer ? 0 : (uint32_t)options->member;
    resolved->join.newcomer = options->newcomer;
    resolved->join.settings = settings;
    resolved->join.timeout_ms = options->join_timeout_ms;
}

regroup_result options_resolve(const regroup_options *given, struct resolved_options *resolved)
{
    memset(resolved, 0, sizeof *resolved);
    regroup_result result = copy_of_any_version(given, "REGROUP_OPTIONS_INIT", &resolved->given,
                                                sizeof resolved->given, OPTIONS_BYTES_MIN);
    if (result)
        return result;
    if (resolved->given.reserved)
        return refuse_unknown_option();
    result = check_backend(resolved->given.backend);
    if (result)
        return result;
    if (!fill_from_environment(resolved))
        return REGROUP_INVALID;
    result = check_buddies(&resolved->given, given->struct_size);
    if (result)
        return result;

    /* A newcomer gets its id and the group's settings from the group. */
    if (resolved->given.size == 0 && !resolved->given.newcomer)
        return missing("size", "REGROUP_SIZE");
    if (resolved->given.member == -1 && !resolved->given.newcomer)
        return missing("member", "REGROUP_MEMBER");
    if (!*resolved->name && variable("TORCHELASTIC_RUN_ID"))
        return regroup_fail(REGROUP_INVALID,
                            "options.name is not set, nor is REGROUP_NAME, and torchrun has no run id: "
                            "give it an --rdzv-id that no other job has, or launch with 'regroup run'");
    if (!*resolved->name)
        return missing("name", "REGROUP_NAME");
    make_join(resolved);
    char why[TEXT_BYTES_MAX];
    if (!join_is_valid(&resolved->join, why))
        return regroup_fail(REGROUP_INVALID, "%s", why);
    return REGROUP_OK;
}
