/* A member's process around the real member core: its life, and the thread of client/lib/link.c. */
#include <linux/futex.h>
#include <stdio.h>

#include "proto/envelope.h"
#include "tests/sim/sim.h"

static uint64_t thread_delay_us(void)
{
    bool is_late = sim.setup.erratic && random_one_in(20);
    return random_between(0, is_late ? 20 * MS : 100);
}

void worker_wake(struct worker *worker)
{
    if (!worker->is_alive)
        return;
    if (member_is_out(&worker->member) && worker->socket)
        wire_close(worker->socket);
    timer_within(&worker->application.timer, thread_delay_us());
    timer_within(&worker->builder.timer, thread_delay_us());
}

void workers_wake(void)
{
    for (int i = 0; i < sim.worker_count; i++)
        worker_wake(&sim.workers[i]);
}

static void send_daemon(void *context, const Rg__ToDaemon *message)
{
    struct worker *worker = context;
    if (message->body_case == RG__TO_DAEMON__BODY_LEAVE)
        history_see_leave(worker);
    if (worker->socket)
        wire_send(worker->socket, &message->base);
}

static void hang_up(void *context)
{
    wire_close(((struct worker *)context)->socket);
}

static void opened(struct wire_end *end)
{
    struct worker *worker = (struct worker *)end->process;
    Rg__Hello *hello =
        MESSAGE(Hello, hello, .oldest_version = PROTOCOL_VERSION, .newest_version = PROTOCOL_VERSION);
    send_daemon(worker, TO_DAEMON(HELLO, hello, hello));
    send_daemon(worker, TO_DAEMON(JOIN, join, (Rg__Join *)member_join(&worker->member)));
    if (member_view(&worker->member)) {
        totals.reconnects++;
        faults_cue(CUE_RECONNECT);
    }
}

static void received(struct wire_end *end, void *received_message)
{
    struct worker *worker = (struct worker *)end->process;
    Rg__ToClient *message = received_message;
    bool is_view = message->body_case == RG__TO_CLIENT__BODY_VIEW;
    if (is_view)
        promises_see_view(worker, message->view);
    member_receive(&worker->member, message);
    if (is_view && member_view(&worker->member)) /* which it may have made from a difference */
        promises_see_view(worker, member_view(&worker->member));
    worker_wake(worker);
}

static void closed(struct wire_end *end)
{
    struct worker *worker = (struct worker *)end->process;
    if (!worker->is_alive)
        return;
    member_connection_lost(&worker->member, "the daemon closed the connection");
    worker_wake(worker);
}

static void connect_if_needed(void *context)
{
    static const struct wire_end_type type = {
        .incoming = &rg__to_client__descriptor, .opened = opened, .received = received, .closed = closed};
    struct worker *worker = context;
    if (!worker->is_alive || member_is_out(&worker->member))
        return;
    bool is_needed = !worker->socket || worker->socket->state == END_CLOSED;
    if (is_needed && worker->home->node && !worker->process.pauses) {
        struct wire_end own = {
            .type = &type, .process = &worker->process, .blocks = &worker->deafness, .latency_us = 50};
        worker->socket = wire_open(own, daemon_client_end(worker->home));
    }
    timer_within(&worker->connect, random_between(10 * MS, 100 * MS));
}

static void tick(void *context)
{
    struct worker *worker = context;
    if (!worker->is_alive || member_is_out(&worker->member))
        return;
    if (!worker->process.pauses) {
        member_tick(&worker->member);
        worker_wake(worker);
    }
    timer_within(&worker->tick, member_tick_ms(&worker->member) * MS);
}

/* The key alone tells GPUs apart, as it does the parts of one. */
void worker_use_gpu(struct worker *worker, int gpu)
{
    worker->backend.gpu = gpu;
    worker->member.join.gpu_key = (uint64_t)gpu;
}

bool workers_clash(const struct worker *a, const struct worker *b)
{
    return a != b && a->home == b->home && a->backend.gpu == b->backend.gpu &&
           !(a->member.join.shares_gpu && b->member.join.shares_gpu);
}

struct worker *worker_start(struct sim_daemon *home)
{
    int index = sim.worker_count++;
    struct worker *worker = &sim.workers[index];
    bool is_newcomer = index >= sim.setup.founders;
    worker->index = index;
    snprintf(worker->process.name, sizeof worker->process.name, "m%d", (uint8_t)index);
    worker->home = home;
    worker->application.layout = sim.setup.state;
    worker->application.commits_locally = sim.setup.erratic && random_one_in(2);
    for (size_t slot = 0; slot < SIM_SLOTS_MAX; slot++)
        worker->backend.slots[slot].worker = worker;
    worker->page.can_grow = sim.setup.can_grow && !(sim.setup.erratic && random_one_in(20));
    worker->is_alive = true;
    worker->page.magic = PAGE_MAGIC;
    worker->page.version = PAGE_VERSION;
    Rg__Join *join =
        MESSAGE(Join, join, .name = "job", .member = is_newcomer ? 0 : (uint32_t)index,
                .newcomer = is_newcomer, .settings = &sim.settings, .timeout_ms = 10 * SILENCE_MS,
                .gpu = "0000:3b:00.0", .claims_gpu = true, .shares_gpu = index % 3 == 0);
    struct member_effects effects = {.send = send_daemon, .hang_up = hang_up, .context = worker};
    member_init(&worker->member, join, &worker->page, effects, sim.setup.become_spare);
    worker_use_gpu(worker, index);
    worker->tick = (struct timer){.fire = tick, .context = worker};
    worker->connect = (struct timer){.fire = connect_if_needed, .context = worker};
    worker->application.timer = (struct timer){.fire = application_run, .context = worker};
    worker->builder.timer = (struct timer){.fire = builder_turn, .context = worker};
    TRACE("%s starts on %s", worker->process.name, worker->home->process.name);
    timer_within(&worker->connect, random_between(0, 50 * MS));
    timer_within(&worker->tick, random_between(50 * MS, 100 * MS));
    history_start(worker);
    return worker;
}

void worker_free(struct worker *worker)
{
    member_free(&worker->member);
    app_view_free(worker->application.shown);
    app_view_free(worker->builder.built);
    app_view_free(worker->builder.building);
}

void worker_kill(struct worker *worker)
{
    if (!worker->is_alive)
        return;
    TRACE("%s is gone", worker->process.name);
    worker->is_alive = false;
    if (!member_is_out(&worker->member))
        worker->page.liveness_mutex.futex |= FUTEX_OWNER_DIED;
    wires_drop(&worker->process);
    workers_wake();
}
