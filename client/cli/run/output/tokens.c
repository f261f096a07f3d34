/* The codes are those of ECMA-48 that progress bars and line editors use. */
#include "client/cli/run/output/tokens.h"

#include <assert.h>
#include <sys/param.h>

enum { ESCAPE = 0x1b, UTF8_TAIL_BYTES_MAX = 3, COUNT_MAX = 9999 };

#define INCOMPLETE ((struct output_token){.length = 0})

static struct output_token make_token(enum output_token_kind kind, const char *bytes, size_t length,
                                      uint32_t count)
{
    return (struct output_token){.kind = kind, .bytes = bytes, .length = length, .count = count};
}

static bool continues_a_character(char byte)
{
    return (byte & 0xc0) == 0x80;
}

size_t text_cut_point(const char *text, size_t length, size_t length_max)
{
    if (length <= length_max)
        return length;
    size_t cut = length_max;
    while (cut > 0 && length_max - cut < UTF8_TAIL_BYTES_MAX && continues_a_character(text[cut]))
        cut--;
    return cut;
}

/* Leaves out a last character whose end has yet to come. */
static size_t whole_characters(const char *text, size_t length)
{
    for (size_t back = 1; back <= MIN(length, UTF8_TAIL_BYTES_MAX); back++) {
        unsigned char byte = (unsigned char)text[length - back];
        if (continues_a_character((char)byte))
            continue;
        size_t needed = 1 + (byte >= 0xc0) + (byte >= 0xe0) + (byte >= 0xf0);
        return back < needed ? length - back : length;
    }
    return length;
}

/* The length of a control character that changes the row or the character set, or is one of C1; else 0. */
static size_t measure_other_control(const char *bytes, size_t length)
{
    enum { SHIFT_OUT = 0x0e, SHIFT_IN = 0x0f };
    if (*bytes == '\v' || *bytes == '\f' || *bytes == SHIFT_OUT || *bytes == SHIFT_IN)
        return 1;
    bool is_c1 = length > 1 && (unsigned char)bytes[0] == 0xc2 && (bytes[1] & 0xe0) == 0x80;
    return is_c1 ? 2 : 0;
}

static struct output_token take_text(const char *bytes, size_t length, bool more_may_come)
{
    size_t end = measure_other_control(bytes, length);
    if (end > 0)
        return make_token(TOKEN_OTHER, bytes, end, 0);
    while (end < length && bytes[end] != '\n' && bytes[end] != '\r' && bytes[end] != '\b' &&
           bytes[end] != ESCAPE && !measure_other_control(bytes + end, length - end))
        end++;
    if (end == length && more_may_come)
        end = whole_characters(bytes, end);
    return make_token(TOKEN_TEXT, bytes, end, 0);
}

static enum output_token_kind kind_of_sequence(char final, uint32_t number)
{
    switch (final) {
    case 'A':
    case 'F':
        return TOKEN_UP;
    case 'B':
    case 'E':
        return TOKEN_DOWN;
    case 'C':
        return TOKEN_RIGHT;
    case 'D':
        return TOKEN_LEFT;
    case 'G':
        return number <= 1 ? TOKEN_RETURN : TOKEN_OTHER;
    case 'J':
        return number == 0 ? TOKEN_ERASE_BELOW : TOKEN_OTHER;
    case 'K':
        return number == 0 ? TOKEN_ERASE_REST : TOKEN_ERASE_LINE;
    case 'm':
        return TOKEN_STYLE;
    case '@':
    case 'P':
    case 'X':
        return TOKEN_IN_LINE;
    default:
        return TOKEN_OTHER;
    }
}

/* An escape that begins no code is a token by itself, so that it swallows no text. */
static struct output_token lone_escape(const char *bytes)
{
    return make_token(TOKEN_OTHER, bytes, 1, 0);
}

/* As in ESC [ 1 ; 32 m. Only the first number matters here. */
static struct output_token take_control_sequence(const char *bytes, size_t length)
{
    size_t end = 2;
    uint32_t number = 0;
    for (; end < length && bytes[end] >= '0' && bytes[end] <= '9'; end++)
        number = MIN(10 * number + (uint32_t)(bytes[end] - '0'), COUNT_MAX);
    while (end < length && bytes[end] >= ' ' && bytes[end] <= '?')
        end++;
    if (end == length)
        return INCOMPLETE;
    if (bytes[end] < '@' || bytes[end] > '~')
        return lone_escape(bytes);
    bool is_private = bytes[2] >= '<' && bytes[2] <= '?';
    enum output_token_kind kind = is_private ? TOKEN_OTHER : kind_of_sequence(bytes[end], number);
    return make_token(kind, bytes, end + 1, kind == TOKEN_STYLE ? number : MAX(number, 1));
}

/* ESC ] and a string, which ends with a bell or with ESC and a backslash. */
static struct output_token take_command(const char *bytes, size_t length)
{
    for (size_t end = 2; end < length; end++) {
        if (bytes[end] == '\a' || (bytes[end] == '\\' && bytes[end - 1] == ESCAPE))
            return make_token(TOKEN_IN_LINE, bytes, end + 1, 0);
        /* A terminal would end the string here, and obey what follows. */
        bool is_control = (unsigned char)bytes[end] < ' ' && bytes[end] != ESCAPE;
        if (is_control || bytes[end - 1] == ESCAPE || measure_other_control(bytes + end, length - end))
            return make_token(TOKEN_OTHER, bytes, 2, 0);
    }
    return INCOMPLETE;
}

/* As in ESC ( B. */
static struct output_token take_short_code(const char *bytes, size_t length)
{
    size_t end = 1;
    while (end < length && bytes[end] >= ' ' && bytes[end] <= '/')
        end++;
    if (end == length)
        return INCOMPLETE;
    if (bytes[end] < '0' || bytes[end] > '~')
        return lone_escape(bytes);
    return make_token(TOKEN_OTHER, bytes, end + 1, 0);
}

static struct output_token take_code(const char *bytes, size_t length, bool more_may_come)
{
    size_t seen = MIN(length, CODE_BYTES_MAX);
    struct output_token token;
    if (seen > 1 && bytes[1] == '[')
        token = take_control_sequence(bytes, seen);
    else if (seen > 1 && bytes[1] == ']')
        token = take_command(bytes, seen);
    else
        token = take_short_code(bytes, seen);
    if (token.length == 0 && (!more_may_come || seen == CODE_BYTES_MAX))
        return lone_escape(bytes);
    return token;
}

struct output_token token_first(const char *bytes, size_t length, bool more_may_come)
{
    assert(length > 0);
    switch (*bytes) {
    case '\n':
        return make_token(TOKEN_NEWLINE, bytes, 1, 1);
    case '\r':
        return make_token(TOKEN_RETURN, bytes, 1, 0);
    case '\b':
        return make_token(TOKEN_LEFT, bytes, 1, 1);
    case ESCAPE:
        return take_code(bytes, length, more_may_come);
    default:
        return take_text(bytes, length, more_may_come);
    }
}

bool text_is_blank(const char *text, size_t length)
{
    for (size_t at = 0; at < length;) {
        struct output_token token = token_first(text + at, length - at, false);
        for (size_t i = 0; token.kind == TOKEN_TEXT && i < token.length; i++)
            if (token.bytes[i] != ' ')
                return false;
        at += token.length;
    }
    return true;
}
