/* A leaf dials a relay on loopback while the cluster's key is being replaced. */
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/io/peer/acceptor.h"
#include "daemon/io/peer/relay_dialler.h"
#include "suite.h"

static uv_loop_t loop;
static struct link_set relay, leaf;
static struct peer_acceptor acceptor;
static struct address_text address;
static int opened_count;

static void *on_opened(void *context, struct peer_link *link, const char *dialled, const char *own_host,
                       const char *peer_address)
{
    opened_count++;
    return NULL;
}

static void on_closed(void *context, void *owner)
{
}

static const struct links_listener listener = {.opened = on_opened, .closed = on_closed};

/* Each of the hex digits stands for one key. */
static void open_set(struct link_set *set, const char *digits)
{
    int fd = memfd_create("keys", MFD_CLOEXEC);
    ck_assert_int_eq(fchmod(fd, 0600), 0);
    for (; *digits; digits++)
        dprintf(fd, "%0*d%c\n", CLUSTER_KEY_DIGITS - 1, 0, *digits);
    char path[64], error[TEXT_BYTES_MAX];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);

    *set = (struct link_set){.loop = &loop, .handshake_timeout_ms = 30000};
    link_set_init(set);
    ck_assert_msg(tls_init(&set->tls, path, error), "%s", error);
    close(fd);
}

static void dial_with_keys(const char *digits)
{
    open_set(&leaf, digits);
    relay_dial(&leaf, &listener, address.with_port);
}

/* Until the leaf has no link, or both ends have an open one. */
static void finish_dialling(void)
{
    while (opened_count < 2 && !TAILQ_EMPTY(&leaf.active)) {
        uv_run(&loop, UV_RUN_ONCE);
        link_set_close_ended(&relay);
        link_set_close_ended(&leaf);
    }
}

static void set_up(void)
{
    signal(SIGPIPE, SIG_IGN);
    uv_loop_init(&loop);
    open_set(&relay, "b");
    ck_assert(acceptor_open_any_port(&acceptor, &relay, &listener, "127.0.0.1", &address));
}

static void tear_down(void)
{
    acceptor_close(&acceptor);
    link_set_close_all(&relay);
    link_set_close_all(&leaf);
    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_int_eq(uv_loop_close(&loop), 0);
    tls_free(&relay.tls);
    tls_free(&leaf.tls);
}

START_TEST(a_leaf_tries_its_second_key)
{
    dial_with_keys("ab");
    finish_dialling();
    ck_assert_int_eq(opened_count, 2);
}

START_TEST(a_leaf_without_the_relays_key_gets_no_link_and_gives_up)
{
    dial_with_keys("ac");
    finish_dialling();
    ck_assert_int_eq(opened_count, 0);
}

START_TEST(no_link_outlives_a_daemon_that_stops_between_two_keys)
{
    dial_with_keys("ab");
    while (TAILQ_EMPTY(&leaf.ended)) {
        uv_run(&loop, UV_RUN_ONCE);
        link_set_close_ended(&relay);
    }
    link_set_close_all(&leaf);
    ck_assert(TAILQ_EMPTY(&leaf.active));
}

RUN_TESTS(set_up, tear_down, a_leaf_tries_its_second_key,
          a_leaf_without_the_relays_key_gets_no_link_and_gives_up,
          no_link_outlives_a_daemon_that_stops_between_two_keys)
