/* Any bytes as the output of three members, on a terminal and into a file. In the file each line has one
 * writer, whose label begins it. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "client/cli/run/output/drafts.h"
#include "client/cli/run/output/terminal.h"
#include "daemon/core/base.h"
#include "tests/fuzz/engine/target.h"

/* The bytes from FIRST_LABEL on are orders to the test, so a label is never part of a text. */
enum { WRITERS = 3, FIRST_LABEL = 0xfb, END_WRITER = 0xfe, RESIZE = 0xff, PAUSE_MS = 300 };

struct output_rig {
    struct write_queue file_queue, terminal_queue;
    struct draft_set drafts;
    struct shared_terminal terminal;
    struct line_draft in_file[WRITERS];
    struct terminal_writer on_terminal[WRITERS];
    int64_t now_ms;
};

static void write_all(struct output_rig *rig, int writer, const char *bytes, size_t length)
{
    for (size_t at = 0; at < length;) {
        struct output_token token = token_first(bytes + at, length - at, true);
        REQUIRE(token.length > 0 || length - at < CODE_BYTES_MAX);
        if (token.length == 0)
            token = token_first(bytes + at, length - at, false);
        REQUIRE(token.length > 0 && token.length <= length - at);
        drafts_write(&rig->drafts, &rig->in_file[writer], &token);
        terminal_write(&rig->terminal, &rig->on_terminal[writer], rig->in_file[writer].label, &token);
        at += token.length;
    }
    rig->now_ms += PAUSE_MS;
    drafts_pause(&rig->drafts, &rig->in_file[writer], rig->now_ms);
    REQUIRE(drafts_tick(&rig->drafts, rig->now_ms) > rig->now_ms);
    if (length % 2 == 0)
        terminal_draw(&rig->terminal);
    write_queue_free(&rig->terminal_queue);
}

static void end_writer(struct output_rig *rig, int writer)
{
    drafts_end_writer(&rig->drafts, &rig->in_file[writer]);
    terminal_end_writer(&rig->terminal, &rig->on_terminal[writer]);
    rig->in_file[writer] =
        (struct line_draft){.stream = rig->in_file[writer].stream, .label = {(char)(FIRST_LABEL + writer)}};
}

static void check_file(int fd)
{
    size_t size = (size_t)lseek(fd, 0, SEEK_END);
    uint8_t *text = allocate(size, 1);
    REQUIRE(pread(fd, text, size, 0) == (ssize_t)size);
    uint8_t label = 0;
    for (size_t i = 0; i < size; i++) {
        bool starts_line = i == 0 || text[i - 1] == '\n';
        REQUIRE((text[i] >= FIRST_LABEL) == (starts_line || text[i - 1] == '\r'));
        if (starts_line)
            label = text[i];
        REQUIRE(text[i] < FIRST_LABEL || text[i] == label);
    }
    REQUIRE(size == 0 || text[size - 1] == '\n');
    free(text);
}

static void run(const uint8_t *bytes, size_t size)
{
    int fd = memfd_create("output", MFD_CLOEXEC);
    struct output_rig rig = {.drafts = {.queue = &rig.file_queue, .may_leave_open = size % 4 != 0}};
    write_queue_init(&rig.file_queue);
    write_queue_init(&rig.terminal_queue);
    drafts_init(&rig.drafts);
    terminal_init(&rig.terminal, &rig.terminal_queue, -1, (struct terminal_size){.rows = 5, .columns = 20});
    for (int i = 0; i < WRITERS; i++)
        rig.in_file[i] = (struct line_draft){.stream = fd, .label = {(char)(FIRST_LABEL + i)}};

    int writer = 0;
    for (size_t start = 0, end = 0; start < size; start = ++end) {
        while (end < size && bytes[end] < FIRST_LABEL)
            end++;
        write_all(&rig, writer, (const char *)bytes + start, end - start);
        if (end == size || bytes[end] == END_WRITER)
            end_writer(&rig, writer);
        else if (bytes[end] == RESIZE)
            terminal_set_size(&rig.terminal, (struct terminal_size){1 + end % 7, 1 + end % 23});
        else
            writer = bytes[end] - FIRST_LABEL;
    }
    for (int i = 0; i < WRITERS; i++)
        end_writer(&rig, i);
    terminal_draw(&rig.terminal);
    REQUIRE(!rig.terminal.cursor_is_in_row);

    REQUIRE(write_queue_write(&rig.file_queue) == 0);
    check_file(fd);
    terminal_free(&rig.terminal);
    write_queue_free(&rig.terminal_queue);
    close(fd);
}

static void seed(seed_sink *sink)
{
    static const char *const texts[] = {
        "one\r\ntwo\xfcname? \xfd\r1 of 2\xfb\n\xfd\r2 of 2\n",
        "\router\n\rinner\x1b[A\xfcline\n\xfb\n\r     \x1b[A\xff\router\xfe",
        "\x1b[?25l\x1b[1;31mred\n\x1b[0m\r\x1b[2K\x1b[1A\x1b[J\x1b]8;;link\x1b\\\xe2\x96\x88\t\b\x1b[3D\x1b["
        "C\x1b[B",
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        sink((const uint8_t *)texts[i], strlen(texts[i]));
}

const struct target target = {run, seed, NULL};
