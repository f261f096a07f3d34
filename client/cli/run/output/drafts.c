/* Gathers each writer's line, and decides when an unfinished one is shown. */
#include "client/cli/run/output/drafts.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "client/cli/clock.h"
#include "client/cli/errors.h"

enum {
    DRAFT_WAIT_MS = 500, /* an unbuffered print writes its newline a moment after its text */
    TURN_MS = 1000,      /* each turn adds a line to the output */
    TEXT_CAPACITY = LINE_BYTES_MAX + 1,
};

void drafts_init(struct draft_set *drafts)
{
    TAILQ_INIT(&drafts->waiting);
}

static bool is_printed(const struct line_draft *draft)
{
    return *draft->label != '\0';
}

static void stop_waiting(struct draft_set *drafts, struct line_draft *draft)
{
    if (draft->is_waiting)
        TAILQ_REMOVE(&drafts->waiting, draft, link);
    draft->is_waiting = false;
}

void drafts_close_open(struct draft_set *drafts)
{
    if (drafts->open)
        write_queue_add(drafts->queue, drafts->open->stream, "", "", 0, "\n");
    drafts->open = NULL;
}

static void print(struct draft_set *drafts, struct line_draft *draft, size_t length, bool leaves_open)
{
    const char *after = leaves_open ? "" : "\n";
    bool is_open = drafts->open == draft;
    if (is_open && draft->shown > 0) {
        size_t shown = MIN(draft->shown, length);
        write_queue_add(drafts->queue, draft->stream, "", draft->text + shown, length - shown, after);
    } else if (is_open) {
        write_queue_add(drafts->queue, draft->stream, "\r", "", 0, "");
        write_queue_add(drafts->queue, draft->stream, draft->label, draft->text, length, after);
    } else if (draft->shown == 0 || draft->shown < length) { /* or all of it is on a line that was closed */
        drafts_close_open(drafts);
        write_queue_add(drafts->queue, draft->stream, draft->label, draft->text, length, after);
    } else {
        return;
    }
    drafts->open = leaves_open ? draft : NULL;
}

/* Shows the first bytes of the text, which are all of them unless the line is too long. */
static void show(struct draft_set *drafts, struct line_draft *draft, size_t length, enum output_line_end end)
{
    stop_waiting(drafts, draft);
    if (is_printed(draft)) {
        print(drafts, draft, length, end == LINE_DRAFT && drafts->may_leave_open);
    } else {
        struct output_line line = {
            .source = draft->source,
            .stream = draft->stream,
            .text = draft->text,
            .length = length,
            .end = end,
        };
        drafts->take_line(drafts->context, &line);
    }
    draft->shown = length;
}

static void drop_start(struct line_draft *draft, size_t length)
{
    draft->length -= length;
    memmove(draft->text, draft->text + length, draft->length);
    draft->shown = 0;
    draft->has_returned = false;
    draft->column = 0;
}

static void finish_line(struct draft_set *drafts, struct line_draft *draft)
{
    show(drafts, draft, draft->length, LINE_FINISHED);
    drop_start(draft, draft->length);
    draft->is_redrawn = false;
}

static void add_bytes(struct draft_set *drafts, struct line_draft *draft, const char *bytes, size_t length)
{
    while (length > 0) {
        size_t taken = MIN(length, TEXT_CAPACITY - draft->length);
        memcpy(draft->text + draft->length, bytes, taken);
        draft->length += taken;
        bytes += taken;
        length -= taken;
        if (draft->length > LINE_BYTES_MAX) {
            size_t cut = text_cut_point(draft->text, draft->length, LINE_BYTES_MAX);
            show(drafts, draft, cut, LINE_TOO_LONG);
            drop_start(draft, cut);
        }
    }
}

/* A bar that has the output to itself is shown in each of its states, as it would be with no launcher. */
static bool show_if_free(struct draft_set *drafts, struct line_draft *draft)
{
    if (!is_printed(draft) || !drafts->may_leave_open || draft->shown == draft->length)
        return false;
    bool may_open = !drafts->open && draft->is_redrawn && !text_is_blank(draft->text, draft->length);
    if (drafts->open != draft && !may_open)
        return false;
    show(drafts, draft, draft->length, LINE_DRAFT);
    return true;
}

static void note_return(struct line_draft *draft)
{
    draft->has_returned = true;
    draft->returned_at = draft->length;
    draft->column = 0;
}

static void write_text(struct draft_set *drafts, struct line_draft *draft, const struct output_token *token)
{
    if (draft->has_returned) {
        draft->is_redrawn = true;
        if (draft->returned_at > 0)
            show_if_free(drafts, draft);
        drop_start(draft, draft->returned_at);
    }
    draft->has_only_moved = false;
    add_bytes(drafts, draft, token->bytes, token->length);
    /* Other characters may take no column at all. */
    for (size_t i = 0; i < token->length; i++)
        draft->column += token->bytes[i] >= ' ' && token->bytes[i] <= '~';
}

/* Whoever shows this output would obey any code, also one that reaches the label or another line. */
static void write_code(struct draft_set *drafts, struct line_draft *draft, const struct output_token *token)
{
    static const char erase_rest[] = "\x1b[K";
    switch (token->kind) {
    case TOKEN_DOWN:
    case TOKEN_OTHER:
        return;
    case TOKEN_ERASE_LINE:
        note_return(draft);
        add_bytes(drafts, draft, erase_rest, strlen(erase_rest));
        return;
    case TOKEN_ERASE_BELOW:
        add_bytes(drafts, draft, erase_rest, strlen(erase_rest));
        return;
    case TOKEN_LEFT:
        if (token->count > draft->column) {
            note_return(draft);
            return;
        }
        draft->column -= token->count;
        break;
    default:
        break;
    }
    add_bytes(drafts, draft, token->bytes, token->length);
}

/* Nested bars go down to an inner one with a newline. They share one draft here. */
static void write_newline(struct draft_set *drafts, struct line_draft *draft)
{
    if (draft->rows_above > 0 && draft->has_only_moved)
        note_return(draft);
    else
        finish_line(drafts, draft);
    if (draft->rows_above > 0)
        draft->rows_above--;
}

void drafts_write(struct draft_set *drafts, struct line_draft *draft, const struct output_token *token)
{
    if (!draft->text)
        draft->text = allocated(malloc(TEXT_CAPACITY));
    switch (token->kind) {
    case TOKEN_TEXT:
        write_text(drafts, draft, token);
        break;
    case TOKEN_NEWLINE:
        write_newline(drafts, draft);
        break;
    case TOKEN_RETURN:
        note_return(draft);
        break;
    case TOKEN_UP: /* left out, since whoever shows this output would draw over the lines of others */
        note_return(draft);
        draft->rows_above = token->count + (draft->has_only_moved ? MIN(draft->rows_above, UINT16_MAX) : 0);
        draft->has_only_moved = true;
        break;
    default:
        if (is_printed(draft))
            write_code(drafts, draft, token);
        else
            add_bytes(drafts, draft, token->bytes, token->length);
        break;
    }
}

static bool has_news(const struct line_draft *draft)
{
    return draft->shown < draft->length && !text_is_blank(draft->text, draft->length);
}

void drafts_pause(struct draft_set *drafts, struct line_draft *draft, int64_t now_ms)
{
    if (show_if_free(drafts, draft) || draft->is_waiting || !has_news(draft))
        return;
    draft->is_waiting = true;
    draft->due_ms = now_ms + DRAFT_WAIT_MS;
    TAILQ_INSERT_TAIL(&drafts->waiting, draft, link);
}

void drafts_end_writer(struct draft_set *drafts, struct line_draft *draft)
{
    bool is_wiped = draft->is_redrawn && text_is_blank(draft->text, draft->length);
    if (drafts->open == draft || (draft->length > 0 && !is_wiped))
        finish_line(drafts, draft);
    stop_waiting(drafts, draft);
    assert(drafts->open != draft);
    free(draft->text);
    draft->text = NULL;
}

int64_t drafts_tick(struct draft_set *drafts, int64_t now_ms)
{
    struct line_draft *draft;
    while ((draft = TAILQ_FIRST(&drafts->waiting))) {
        int64_t due_ms = is_printed(draft) ? MAX(draft->due_ms, drafts->next_turn_ms) : draft->due_ms;
        if (now_ms < due_ms)
            return due_ms;
        stop_waiting(drafts, draft);
        if (!has_news(draft))
            continue;
        show(drafts, draft, draft->length, LINE_DRAFT);
        drafts->next_turn_ms = now_ms + TURN_MS;
    }
    return NEVER;
}
