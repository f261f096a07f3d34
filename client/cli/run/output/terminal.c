/* Keeps the rows at the bottom of the screen, and draws them again from the first that has changed. */
#include "client/cli/run/output/terminal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <wchar.h>

#include "client/cli/errors.h"

enum {
    LINES_PER_DRAW_MAX = 256, /* with the screen's height, this bounds the rows that are kept */
    TAB_COLUMNS = 8,
};

#define RESET_STYLE "\x1b[0m"
#define ERASE_FROM_THIS_ROW "\r\x1b[J"

/* One line of output, which may wrap. */
struct terminal_row {
    TAILQ_ENTRY(terminal_row) link;
    struct terminal_writer *writer; /* or NULL */
    char label[LABEL_BYTES];
    char *text; /* with those codes that act only within it */
    size_t length, capacity;
    uint32_t column, width; /* of the cursor, and of the text, not counting the label */
    bool has_codes;
    bool is_live;
    bool is_final;         /* it is drawn as a finished line, and has not changed since */
    uint32_t drawn_height; /* 0 if it is not on the screen */
};

void terminal_init(struct shared_terminal *terminal, struct write_queue *queue, int fd,
                   struct terminal_size size)
{
    *terminal = (struct shared_terminal){.queue = queue, .fd = fd, .size = size};
    terminal->utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", (locale_t)0);
    TAILQ_INIT(&terminal->rows);
}

static void forget_row(struct shared_terminal *terminal, struct terminal_row *row)
{
    TAILQ_REMOVE(&terminal->rows, row, link);
    free(row->text);
    free(row);
}

void terminal_free(struct shared_terminal *terminal)
{
    struct terminal_row *next;
    for (struct terminal_row *row = TAILQ_FIRST(&terminal->rows); row; row = next) {
        next = TAILQ_NEXT(row, link);
        forget_row(terminal, row);
    }
    if (terminal->utf8)
        freelocale(terminal->utf8);
}

/* A row's text. */

static void add_bytes(struct terminal_row *row, const char *bytes, size_t length)
{
    if (!row->text || row->length + length > row->capacity) {
        row->capacity = 2 * (row->length + length) + 1;
        row->text = allocated(realloc(row->text, row->capacity));
    }
    memcpy(row->text + row->length, bytes, length);
    row->length += length;
}

static void add_code(struct terminal_row *row, const char *bytes, size_t length)
{
    add_bytes(row, bytes, length);
    if (length > 0)
        row->has_codes = true;
}

/* Returns its bytes. What is no character counts as narrow. */
static size_t measure_character(locale_t utf8, const char *text, size_t length, uint32_t *columns)
{
    *columns = 1;
    if (!utf8)
        return 1;
    locale_t before = uselocale(utf8);
    wchar_t character;
    size_t bytes = mbrtowc(&character, text, length, &(mbstate_t){0});
    bool is_character = bytes > 0 && bytes <= length;
    if (is_character && wcwidth(character) >= 0)
        *columns = (uint32_t)wcwidth(character);
    uselocale(before);
    return is_character ? bytes : 1;
}

static void add_text(const struct shared_terminal *terminal, struct terminal_row *row, const char *text,
                     size_t length)
{
    add_bytes(row, text, length);
    for (size_t at = 0; at < length;) {
        unsigned char byte = (unsigned char)text[at];
        uint32_t columns = byte >= ' ';
        if (byte == '\t')
            columns = TAB_COLUMNS - (uint32_t)(strlen(row->label) + row->column) % TAB_COLUMNS;
        at += byte < 0x80 ? 1 : measure_character(terminal->utf8, text + at, length - at, &columns);
        row->column += columns;
    }
    row->width = MAX(row->width, row->column);
}

static void clear_row(struct terminal_row *row)
{
    row->length = 0;
    row->column = 0;
    row->width = 0;
    row->has_codes = false;
    add_bytes(row, "", 0);
}

static struct terminal_row *add_row(struct shared_terminal *terminal, struct terminal_writer *writer,
                                    const char *label)
{
    struct terminal_row *row = allocated(calloc(1, sizeof *row));
    row->writer = writer;
    row->is_live = writer != NULL;
    snprintf(row->label, sizeof row->label, "%s", label);
    clear_row(row);
    TAILQ_INSERT_TAIL(&terminal->rows, row, link);
    return row;
}

static void count_finished_line(struct shared_terminal *terminal)
{
    terminal->has_changed = true;
    if (++terminal->lines_finished >= LINES_PER_DRAW_MAX)
        terminal_draw(terminal);
}

/* A writer's cursor. */

static struct terminal_row *own_row_below(struct terminal_row *row)
{
    const struct terminal_writer *writer = row->writer;
    do
        row = TAILQ_NEXT(row, link);
    while (row && row->writer != writer);
    return row;
}

static struct terminal_row *own_row_above(struct shared_terminal *terminal,
                                          const struct terminal_writer *writer)
{
    struct terminal_row *row = TAILQ_LAST(&terminal->rows, terminal_rows);
    if (writer->row)
        row = TAILQ_PREV(writer->row, terminal_rows, link);
    while (row && row->writer != writer)
        row = TAILQ_PREV(row, terminal_rows, link);
    return row;
}

static void move_down(struct shared_terminal *terminal, struct terminal_writer *writer, const char *label)
{
    struct terminal_row *row = writer->row ? writer->row : add_row(terminal, writer, label);
    row->is_live = false;
    writer->row = own_row_below(row);
    writer->has_returned = true;
    count_finished_line(terminal);
}

static void move_up(struct shared_terminal *terminal, struct terminal_writer *writer, uint32_t count)
{
    struct terminal_row *above;
    while (count-- > 0 && (above = own_row_above(terminal, writer))) {
        above->is_live = true;
        above->is_final = false;
        writer->row = above;
    }
    writer->has_returned = true;
}

/* The row at the writer's cursor, with room for so many bytes. */
static struct terminal_row *row_to_write(struct shared_terminal *terminal, struct terminal_writer *writer,
                                         const char *label, size_t length)
{
    if (writer->row && !writer->has_returned && writer->row->length + length > LINE_BYTES_MAX)
        move_down(terminal, writer, label);
    if (!writer->row) {
        writer->row = add_row(terminal, writer, label);
        writer->has_returned = true;
    }
    struct terminal_row *row = writer->row;
    snprintf(row->label, sizeof row->label, "%s", label); /* a newcomer's changes as it is admitted */
    if (writer->has_returned) {
        clear_row(row);
        add_code(row, writer->style, writer->style_length);
        writer->has_returned = false;
    }
    return row;
}

static void note_style(struct terminal_writer *writer, const struct output_token *token)
{
    bool is_only_reset = token->count == 0 && !memchr(token->bytes, ';', token->length);
    if (token->count == 0 || writer->style_length + token->length > sizeof writer->style)
        writer->style_length = 0;
    if (is_only_reset || token->length > sizeof writer->style)
        return;
    memcpy(writer->style + writer->style_length, token->bytes, token->length);
    writer->style_length += token->length;
}

/* For a code that acts within the line. At the start of one there is nothing to act on. */
static void write_code(struct shared_terminal *terminal, struct terminal_writer *writer, const char *label,
                       const struct output_token *token)
{
    if (!writer->row || writer->has_returned)
        return;
    if (token->kind == TOKEN_LEFT && token->count > writer->row->column) { /* it would get into the label */
        writer->has_returned = true;
        return;
    }
    struct terminal_row *row = row_to_write(terminal, writer, label, token->length);
    add_code(row, token->bytes, token->length);
    if (token->kind == TOKEN_LEFT)
        row->column -= MIN(token->count, row->column);
    else if (token->kind == TOKEN_RIGHT)
        row->column = MIN(row->column + token->count, row->width);
    else if (token->kind == TOKEN_ERASE_REST)
        row->width = row->column;
}

static void erase_rest(struct shared_terminal *terminal, struct terminal_writer *writer, const char *label)
{
    static const struct output_token code = {.kind = TOKEN_ERASE_REST, .bytes = "\x1b[K", .length = 3};
    if (writer->row && writer->has_returned)
        clear_row(writer->row);
    write_code(terminal, writer, label, &code);
}

static void erase_rows_below(const struct terminal_writer *writer)
{
    for (struct terminal_row *row = writer->row; row && (row = own_row_below(row));)
        clear_row(row);
}

void terminal_write(struct shared_terminal *terminal, struct terminal_writer *writer, const char *label,
                    const struct output_token *token)
{
    terminal->has_changed = true;
    switch (token->kind) {
    case TOKEN_TEXT:
        add_text(terminal, row_to_write(terminal, writer, label, token->length), token->bytes, token->length);
        break;
    case TOKEN_IN_LINE:
        add_code(row_to_write(terminal, writer, label, token->length), token->bytes, token->length);
        break;
    case TOKEN_NEWLINE:
        move_down(terminal, writer, label);
        break;
    case TOKEN_DOWN:
        for (uint32_t i = 0; i < token->count && writer->row; i++)
            move_down(terminal, writer, label);
        break;
    case TOKEN_UP:
        move_up(terminal, writer, token->count);
        break;
    case TOKEN_RETURN:
        writer->has_returned = true;
        break;
    case TOKEN_STYLE:
        write_code(terminal, writer, label, token);
        note_style(writer, token);
        break;
    case TOKEN_LEFT:
    case TOKEN_RIGHT:
        write_code(terminal, writer, label, token);
        break;
    case TOKEN_ERASE_LINE:
        writer->has_returned = true;
        erase_rest(terminal, writer, label);
        break;
    case TOKEN_ERASE_BELOW:
        erase_rows_below(writer);
        erase_rest(terminal, writer, label);
        break;
    case TOKEN_ERASE_REST:
        erase_rest(terminal, writer, label);
        break;
    case TOKEN_OTHER: /* it would act on the rows of others, or outlast a writer that is killed */
        break;
    }
}

void terminal_end_writer(struct shared_terminal *terminal, struct terminal_writer *writer)
{
    struct terminal_row *row;
    TAILQ_FOREACH (row, &terminal->rows, link) {
        if (row->writer != writer)
            continue;
        row->writer = NULL;
        if (row->is_live && !text_is_blank(row->text, row->length))
            row->is_live = false;
    }
    *writer = (struct terminal_writer){0};
    count_finished_line(terminal);
}

void terminal_add_line(struct shared_terminal *terminal, const char *label, const char *text, size_t length)
{
    /* The label may be too long for a row's. */
    struct terminal_row *row = add_row(terminal, NULL, "");
    add_text(terminal, row, label, strlen(label));
    add_text(terminal, row, text, length);
    count_finished_line(terminal);
}

/* Drawing. */

static void send_codes(const struct shared_terminal *terminal, const char *codes)
{
    write_queue_add(terminal->queue, terminal->fd, codes, "", 0, "");
}

static uint32_t height_of(const struct shared_terminal *terminal, const struct terminal_row *row)
{
    uint32_t width = (uint32_t)strlen(row->label) + row->width;
    return MAX(1, howmany(width, terminal->size.columns));
}

/* Takes the rows from the first that is not final off the screen, and moves them to the given list. */
static void take_back_rows(struct shared_terminal *terminal, struct terminal_rows *taken)
{
    struct terminal_row *row = TAILQ_FIRST(&terminal->rows);
    while (row && row->is_final)
        row = TAILQ_NEXT(row, link);
    uint32_t height = 0;
    while (row) {
        struct terminal_row *next = TAILQ_NEXT(row, link);
        height += row->drawn_height;
        row->drawn_height = 0;
        TAILQ_REMOVE(&terminal->rows, row, link);
        TAILQ_INSERT_TAIL(taken, row, link);
        row = next;
    }
    if (height == 0)
        return;
    char codes[32] = ERASE_FROM_THIS_ROW;
    uint32_t up = height - terminal->cursor_is_in_row;
    if (up > 0)
        snprintf(codes, sizeof codes, "\x1b[%" PRIu32 "A" ERASE_FROM_THIS_ROW, up);
    send_codes(terminal, codes);
    terminal->cursor_is_in_row = false;
}

static void end_row(struct shared_terminal *terminal)
{
    if (terminal->cursor_is_in_row)
        send_codes(terminal, "\n");
    terminal->cursor_is_in_row = false;
}

static void draw_row(struct shared_terminal *terminal, struct terminal_row *row)
{
    end_row(terminal);
    const char *after = row->has_codes ? RESET_STYLE "\n" : "\n";
    if (row->is_live)
        after = row->has_codes ? RESET_STYLE : "";
    write_queue_add(terminal->queue, terminal->fd, row->label, row->text, row->length, after);
    row->drawn_height = height_of(terminal, row);
    row->is_final = !row->is_live;
    terminal->cursor_is_in_row = row->is_live;
}

static void draw_finished_rows(struct shared_terminal *terminal, struct terminal_rows *taken)
{
    struct terminal_row *next;
    for (struct terminal_row *row = TAILQ_FIRST(taken); row; row = next) {
        next = TAILQ_NEXT(row, link);
        if (row->is_live)
            continue;
        TAILQ_REMOVE(taken, row, link);
        TAILQ_INSERT_TAIL(&terminal->rows, row, link);
        draw_row(terminal, row);
    }
}

/* One row of the screen stays free, for a cursor that is under the last line. */
static void draw_live_rows(struct shared_terminal *terminal, struct terminal_rows *taken)
{
    uint32_t room = terminal->size.rows - 1;
    struct terminal_row *next;
    for (struct terminal_row *row = TAILQ_FIRST(taken); row; row = next) {
        next = TAILQ_NEXT(row, link);
        TAILQ_REMOVE(taken, row, link);
        TAILQ_INSERT_TAIL(&terminal->rows, row, link);
        if (!row->writer) { /* blank, and its writer has ended */
            forget_row(terminal, row);
        } else if (height_of(terminal, row) <= room && !text_is_blank(row->text, row->length)) {
            draw_row(terminal, row);
            room -= row->drawn_height;
        }
    }
}

static void forget_rows_beyond(struct shared_terminal *terminal, uint32_t height_max)
{
    uint32_t height = 0;
    struct terminal_row *above;
    for (struct terminal_row *row = TAILQ_LAST(&terminal->rows, terminal_rows); row; row = above) {
        above = TAILQ_PREV(row, terminal_rows, link);
        height += row->drawn_height;
        if (height > height_max && row->is_final)
            forget_row(terminal, row);
    }
}

void terminal_draw(struct shared_terminal *terminal)
{
    struct terminal_rows taken = TAILQ_HEAD_INITIALIZER(taken);
    take_back_rows(terminal, &taken);
    draw_finished_rows(terminal, &taken);
    draw_live_rows(terminal, &taken);
    forget_rows_beyond(terminal, terminal->size.rows - 1);
    terminal->has_changed = false;
    terminal->lines_finished = 0;
}

void terminal_set_size(struct shared_terminal *terminal, struct terminal_size size)
{
    if (size.rows == terminal->size.rows && size.columns == terminal->size.columns)
        return;
    terminal->size = size;
    end_row(terminal);
    forget_rows_beyond(terminal, 0);
    struct terminal_row *row;
    TAILQ_FOREACH (row, &terminal->rows, link) {
        row->drawn_height = 0;
    }
    terminal->has_changed = true;
}
