/* Usage: scale_nodes NODES KEY_FILE PORT PORT PORT
 * Holds the stand-in nodes. It takes one command a line, and answers each with a line of JSON:
 *   dial              until every node has its links and a coordinator
 *   found             until every node has the first view
 *   vote              until every node has the release
 *   set_up_tree       votes until a vote has passed through a complete tree of relays
 *   weigh PID         a vote while the heartbeats are held back, with the CPU time of that voter for it
 *   fault NODE        one of its members dies; until every node has the next view
 *   rack FIRST COUNT  these nodes fall silent; until every other has a view without them
 *   failover PID      kills that voter; until every node has the release of a vote
 *   look              only the answer */
#include <err.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "tests/bench/scale/fleet.h"

enum {
    PATIENCE_US = 50000000, /* for one command */
    SETTLING_US = 10000,    /* in which the voters get through what they have been sent */
};

static size_t node_count;
static uint64_t began_us;    /* the present command */
static uint64_t weighed_ns;  /* by the latest weigh */
static size_t vote_messages; /* of the latest vote */

static void check_patience(void)
{
    if (fleet_now_us() - began_us > PATIENCE_US)
        errx(1, "gave up: %zu links, %zu nodes attached, %zu in epoch %u, %zu released", fleet.greeted_links,
             fleet.attached, fleet.in_epoch, fleet.epoch, fleet.released);
}

static void turn(void)
{
    fleet_turn();
    check_patience();
}

static void dial(void)
{
    fleet_dial();
    while (fleet.greeted_links < fleet.nodes * FLEET_VOTERS || fleet.attached < fleet.nodes)
        turn();
}

static void vote(void)
{
    size_t before = fleet.vote_messages;
    fleet_vote();
    while (fleet.released < fleet.nodes)
        turn();
    vote_messages = fleet.vote_messages - before;
}

/* The last vote comes after the relays have told the coordinator of their leaves. */
static void set_up_tree(void)
{
    do
        vote();
    while (fleet_count_in_tree() < fleet.nodes);
    vote();
}

static uint64_t cpu_time_ns(pid_t pid)
{
    clockid_t clock;
    struct timespec used;
    if (clock_getcpuclockid(pid, &clock) != 0 || clock_gettime(clock, &used) != 0)
        errx(1, "cannot read the CPU time of process %d", pid);
    return used.tv_sec * UINT64_C(1000000000) + used.tv_nsec;
}

static void settle(void)
{
    for (uint64_t until_us = fleet_now_us() + SETTLING_US; fleet_now_us() < until_us;)
        fleet_answer();
}

static void weigh(pid_t voter)
{
    settle();
    size_t before = fleet.vote_messages;
    uint64_t before_ns = cpu_time_ns(voter);
    fleet_vote();
    while (fleet.released < fleet.nodes) {
        fleet_answer();
        check_patience();
    }
    weighed_ns = cpu_time_ns(voter) - before_ns;
    vote_messages = fleet.vote_messages - before;
}

/* Until every node has a later view, and this many members have departed in all. */
static void await_view(uint32_t after_epoch, size_t departed)
{
    while (fleet.epoch == after_epoch || fleet.in_epoch < fleet.nodes || fleet.departed < departed)
        turn();
}

static void perform(const char *command, size_t first, size_t second)
{
    uint32_t epoch = fleet.epoch;
    if (strcmp(command, "dial") == 0) {
        dial();
    } else if (strcmp(command, "found") == 0) {
        fleet_join();
        await_view(epoch, 0);
    } else if (strcmp(command, "vote") == 0) {
        vote();
    } else if (strcmp(command, "set_up_tree") == 0) {
        set_up_tree();
    } else if (strcmp(command, "weigh") == 0 && first > 1) {
        weigh((pid_t)first);
    } else if (strcmp(command, "fault") == 0 && first < node_count) {
        fleet_kill_member(first);
        await_view(epoch, 0);
    } else if (strcmp(command, "rack") == 0 && first + second <= node_count) {
        size_t lost_members = fleet_lose_nodes(first, second);
        await_view(epoch, fleet.departed + lost_members);
    } else if (strcmp(command, "failover") == 0 && first > 1) {
        if (kill((pid_t)first, SIGKILL) != 0)
            err(1, "cannot kill the voter");
        vote();
    } else if (strcmp(command, "look") != 0) {
        errx(2, "cannot %s %zu %zu", command, first, second);
    }
}

static void answer(const char *line)
{
    char command[16] = "";
    size_t first = 0, second = 0;
    sscanf(line, "%15s %zu %zu", command, &first, &second);
    uint32_t epoch = fleet.epoch;
    began_us = fleet_now_us();
    perform(command, first, second);
    double ms = (double)(fleet_now_us() - began_us) / 1000;
    if (fleet.epoch != epoch) /* a build needs every member, so it ends only now */
        fleet_report_built();
    printf("{\"ms\": %.3f, \"epoch\": %u, \"term\": %llu, \"coordinator\": %d, \"departed\": %zu, "
           "\"falsely_departed\": %zu, \"closed_links\": %zu, \"vote_messages\": %zu, \"cpu_ms\": %.3f}\n",
           ms, fleet.epoch, (unsigned long long)fleet.term, fleet.coordinator, fleet.departed,
           fleet.falsely_departed, fleet.closed_links, vote_messages, (double)weighed_ns / 1e6);
    fflush(stdout);
}

static bool has_input(void)
{
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    return poll(&input, 1, 0) != 0;
}

int main(int argc, char **argv)
{
    if (argc != 3 + FLEET_VOTERS || atoi(argv[1]) < 1)
        errx(2, "usage: scale_nodes NODES KEY_FILE PORT PORT PORT");
    node_count = atoi(argv[1]);
    fleet_init(node_count, argv[2], (int[]){atoi(argv[3]), atoi(argv[4]), atoi(argv[5])});
    setvbuf(stdin, NULL, _IONBF, 0);
    for (;;) {
        while (!has_input())
            fleet_turn(); /* the heartbeats go on between commands */
        char line[64];
        if (!fgets(line, sizeof line, stdin))
            return 0;
        answer(line);
    }
}
