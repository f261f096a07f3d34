/* The regroup_backend for NCCL: one for each config, and the opening and closing of a group's state. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "client/backends/nccl/environment.h"
#include "client/backends/nccl/state.h"

_Static_assert((int)NCCL_CONFIG_EXPORT_BYTES_MAX <= (int)REGROUP_CONFIG_MAX, "a config must fit");

/* There is one for each distinct config, and it lasts as long as the process. So callers free nothing, and
 * the config's names outlast every communicator that points to them. */
struct nccl_backend {
    regroup_backend base; /* first, so that a pointer to it is a pointer to the whole */
    struct nccl_config config;
    struct nccl_backend *next;
};

static const struct nccl_config *config_of(const regroup_backend *backend)
{
    return &((const struct nccl_backend *)backend)->config;
}

/* regroup_backend_nccl cannot report a bad config, so the first use of the backend does. */
static regroup_result check_config(const struct nccl_config *config)
{
    if (config->problem)
        return regroup_fail(REGROUP_INVALID, "the ncclConfig_t %s", config->problem);
    return REGROUP_OK;
}

static void identify_gpu(struct nccl_state *state)
{
    int result = state->cuda.get_device(&state->device);
    if (result == ABI_CUDA_SUCCESS)
        result = state->cuda.get_pci_address(state->pci_address, sizeof state->pci_address, state->device);
    if (result != ABI_CUDA_SUCCESS)
        state->pci_address[0] = '\0';
    for (char *letter = state->pci_address; *letter != '\0'; letter++)
        *letter = (char)tolower((unsigned char)*letter);
}

static regroup_result attach_to_gpu(struct nccl_state *state)
{
    regroup_result result = nccl_library_load(&state->nccl);
    if (result != REGROUP_OK)
        return result;
    result = nccl_environment_check(&state->nccl);
    if (result != REGROUP_OK)
        return result;
    result = cuda_driver_load(&state->cuda);
    if (result != REGROUP_OK)
        return result;

    if (state->cuda.get_context(&state->context) != ABI_CUDA_SUCCESS || !state->context)
        return regroup_fail(REGROUP_INVALID, "this thread has no CUDA context: call cudaSetDevice before "
                                             "regroup_join (and with CUDA 11, cudaFree(NULL) after it)");
    identify_gpu(state);
    return step_streams_init(&state->streams, &state->cuda, state->context);
}

static regroup_result open_state(const regroup_backend *backend, void **opened)
{
    regroup_result result = check_config(config_of(backend));
    if (result != REGROUP_OK)
        return result;
    struct nccl_state *state = calloc(1, sizeof *state);
    if (!state)
        return regroup_fail(REGROUP_FAILED, "out of memory");
    nccl_config_bind_names(config_of(backend), &state->config);
    result = attach_to_gpu(state);
    if (result != REGROUP_OK) {
        free(state);
        return result;
    }
    *opened = state;
    return REGROUP_OK;
}

/* If there is still a current communicator, the library has not stopped it, so it is leaked (rule 5).
 * Its kernels may be stuck for good, and nothing here may wait for them. */
static void close_state(void *argument)
{
    struct nccl_state *state = argument;
    graph_tracker_expire(&state->graphs);

    /* A probe that is blocked behind such a kernel still uses the state, which is then leaked as well. */
    bool is_in_use = background_call_is_running(state->device_query);
    background_call_release(&state->device_query);
    if (is_in_use)
        return;

    /* Freeing pinned memory waits for the whole device, so it needs every communicator to be gone. */
    if (state->staging && !state->current && reaper_count(&state->reaper) == 0)
        state->cuda.free_pinned(state->staging);
    background_call_release(&state->device_wait);
    view_streams_free(&state->view_streams, &state->cuda);
    reaper_abandon(&state->reaper);
    step_streams_free(&state->streams);
    if (state->current)
        communicator_leak(state->current);
    free(state);
}

static bool can_shrink(void *argument)
{
    const struct nccl_state *state = argument;
    return state->nccl.shrink != NULL;
}

static bool can_grow(void *argument)
{
    const struct nccl_state *state = argument;
    return state->nccl.grow != NULL;
}

static void *view_stream(void *argument)
{
    const struct nccl_state *state = argument;
    return state->view_streams.current;
}

static const char *gpu_address(void *argument)
{
    const struct nccl_state *state = argument;
    return state->pci_address[0] != '\0' ? state->pci_address : NULL;
}

static bool can_share_gpu(void *argument, uint64_t *key)
{
    const struct nccl_state *state = argument;
    struct abi_uuid uuid = {0};
    state->cuda.get_uuid(&uuid, state->device);
    *key = nccl_environment_gpu_key(&uuid);
    return nccl_environment_allows_shared_gpu(&state->nccl);
}

static regroup_result export_config(const regroup_backend *backend, void *out, size_t *size)
{
    regroup_result result = check_config(config_of(backend));
    if (result == REGROUP_OK)
        *size = nccl_config_export(config_of(backend), out);
    return result;
}

static const regroup_backend backend_functions = {
    .struct_size = sizeof backend_functions,
    .name = NCCL_BACKEND_NAME,
    .open = open_state,
    .can_shrink = can_shrink,
    .build = nccl_build,
    .wait = nccl_wait,
    .probe = nccl_probe,
    .stop = nccl_stop,
    .close = close_state,
    .gpu = gpu_address,
    .can_grow = can_grow,
    .release = nccl_release,
    .copy = nccl_copy,
    .stream = view_stream,
    .export_config = export_config,
    .can_share_gpu = can_share_gpu,
    .interrupt = nccl_interrupt,
    .drain = nccl_drain,
    .prepare_thread = nccl_prepare_thread,
    .start_freeing = nccl_start_freeing,
};

/* NULL if memory is short. */
static const regroup_backend *find_or_add_backend(const struct nccl_config *config)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct nccl_backend *backends;

    pthread_mutex_lock(&lock);
    struct nccl_backend *backend = backends;
    while (backend && !nccl_config_equal(&backend->config, config))
        backend = backend->next;
    if (!backend) {
        backend = malloc(sizeof *backend);
        if (backend) {
            *backend = (struct nccl_backend){.base = backend_functions, .config = *config, .next = backends};
            backends = backend;
        }
    }
    pthread_mutex_unlock(&lock);
    return backend ? &backend->base : NULL;
}

const regroup_backend *regroup_backend_nccl(const struct abi_config *config)
{
    struct nccl_config copy;
    nccl_config_copy(config, &copy);
    return find_or_add_backend(&copy);
}

regroup_result nccl_adopt_config(struct nccl_state *state, const void *bytes, size_t size)
{
    struct nccl_config imported;
    nccl_config_import(bytes, size, &imported);
    if (imported.problem)
        return regroup_fail(REGROUP_INVALID, "the ncclConfig_t that was given to a shrink %s",
                            imported.problem);
    /* A backend is made for it only to give its names a lasting home. */
    const regroup_backend *backend = find_or_add_backend(&imported);
    if (!backend)
        return regroup_fail(REGROUP_FAILED, "out of memory");
    nccl_config_bind_names(config_of(backend), &state->config);
    return REGROUP_OK;
}
