/* Reads the file of settings. inih parses each line into a section, or a key and its value. This file adds
 * the two rules that INI lacks: quotes, within which # and ; start no comment, and lists that go on over
 * several lines. */
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

#include <ini.h>

#include "daemon/config/internal.h"
#include "daemon/core/base.h"
#include "proto/text.h"

#define SECTION "regroupd"

enum {
    FILE_BYTES_MAX = 64 << 10,
    WHOLE_FILE = 0,   /* in place of a line's number */
    SUBSTITUTE = 0x1a /* ASCII's character for one that cannot be represented */
};

struct config_parser {
    const char *path;
    struct config *config;
    char *error; /* the first one, or empty */
    int error_line_number;

    char text[FILE_BYTES_MAX + 2];
    char *unread;     /* the rest of the text */
    const char *line; /* that inih is parsing, without its end */
    int line_number;
    int line_of_setting[CONFIG_SETTINGS_MAX]; /* 0 for one that the file has not set */

    /* The latest setting. It is applied when the next begins, since a list may go on until then. */
    struct {
        const struct config_setting *setting; /* or NULL */
        int line_number;
        size_t indent;
        char value[FILE_BYTES_MAX + 1];
    } pending;
};

/* Returns false. */
__attribute__((format(printf, 3, 4))) static bool fail(struct config_parser *parser, int line_number,
                                                       const char *format, ...)
{
    if (*parser->error)
        return false;
    parser->error_line_number = line_number;
    int used;
    if (line_number == WHOLE_FILE)
        used = snprintf(parser->error, CONFIG_ERROR_BYTES, "%.400s: ", parser->path);
    else
        used = snprintf(parser->error, CONFIG_ERROR_BYTES, "%.400s:%d: ", parser->path, line_number);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(parser->error + used, CONFIG_ERROR_BYTES - used, format, arguments);
    va_end(arguments);
    return false;
}

static bool read_text(struct config_parser *parser, int fd)
{
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return fail(parser, WHOLE_FILE, "it is not a regular file");
    size_t size = 0;
    for (;;) {
        ssize_t got = read(fd, parser->text + size, FILE_BYTES_MAX + 1 - size);
        if (got < 0)
            return fail(parser, WHOLE_FILE, "%s", strerror(errno));
        if (got == 0)
            break;
        size += got;
    }
    if (size > FILE_BYTES_MAX)
        return fail(parser, WHOLE_FILE, "it is over %d KiB, so it is no file of settings",
                    FILE_BYTES_MAX >> 10);
    /* inih takes C strings, in which a zero byte would hide the rest from the checks of keys and values. */
    for (size_t i = 0; i < size; i++)
        if (parser->text[i] == '\0')
            parser->text[i] = SUBSTITUTE;
    return true;
}

static size_t line_indent(const struct config_parser *parser)
{
    return strspn(parser->line, " \t");
}

/* inih's source of lines. It counts them, since inih does not tell its handler which line it is on.
 * As it is usually built, inih takes an indented line for part of the setting before, and holds 200 bytes. So
 * it gets only the unindented start of each line, and values are read from the whole. */
static char *next_line(char *buffer, int size, void *context)
{
    struct config_parser *parser = context;
    char *line = parser->unread;
    if (!*line || *parser->error)
        return NULL;
    char *end = line + strcspn(line, "\r\n");
    parser->unread = end;
    if (*parser->unread == '\r')
        parser->unread++;
    if (*parser->unread == '\n')
        parser->unread++;
    *end = '\0';
    parser->line = line;
    parser->line_number++;
    /* inih takes a full buffer for part of a line. */
    snprintf(buffer, size - 1, "%s", line + line_indent(parser));
    return buffer;
}

/* Editors and web pages put in symbols that look like a blank, a quote or nothing at all, and a path would
 * take them unseen. So symbols beyond ASCII must be in quotes. In UTF-8 their first byte tells them from
 * letters. */
static bool is_allowed_in_value(unsigned char character, bool is_quoted)
{
    bool starts_symbol = character == 0xc2 || character == 0xe2 || character == 0xef;
    if (!isascii(character))
        return is_quoted || !starts_symbol;
    return isprint(character) || isblank(character);
}

/* Adds a line's text to the pending value, without its quotes and its comment. As in a shell, a comment can
 * begin only where a word can. So can a quote, which leaves an apostrophe within a word alone. */
static bool add_to_value(struct config_parser *parser, const char *text)
{
    char *value = parser->pending.value;
    size_t length = strlen(value);
    char quote = '\0';
    bool starts_word = true;
    for (const char *at = text; *at; at++) {
        bool is_special = starts_word && !quote;
        if (is_special && strchr("#;", *at))
            break;
        if (is_special && strchr("\"'", *at)) {
            quote = *at;
        } else if (*at == quote) {
            quote = '\0';
            starts_word = true;
        } else if (is_allowed_in_value(*at, quote != '\0')) {
            value[length++] = *at;
            starts_word = isblank((unsigned char)*at);
        } else {
            char shown[200];
            text_copy_printable(shown, sizeof shown, text + strspn(text, " \t"));
            return fail(
                parser, parser->line_number,
                "%s is '%s', with a symbol that is not ASCII: retype what shows as ?, or put a value that "
                "needs it in \"straight quotes\"",
                parser->pending.setting->key, shown);
        }
    }
    while (length > 0 && isblank((unsigned char)value[length - 1]))
        length--;
    value[length] = '\0';
    if (quote)
        return fail(parser, parser->line_number, "a quote is not closed: add %c after the value", quote);
    return true;
}

static bool apply_pending(struct config_parser *parser)
{
    const struct config_setting *setting = parser->pending.setting;
    parser->pending.setting = NULL;
    if (!setting)
        return true;
    /* An empty value leaves a setting that has no default as it is. */
    if (!*parser->pending.value && !setting->default_value)
        return true;
    char fault[TEXT_BYTES_MAX];
    if (!setting_apply(setting, parser->pending.value, RG__DAEMON_SETTING__SOURCE__FILE, parser->config,
                       fault))
        return fail(parser, parser->pending.line_number, "%s", fault);
    return true;
}

/* A list goes on after a comma or a backslash, and in a line that is indented further than its first. */
static bool list_goes_on(const struct config_parser *parser, bool looks_like_a_setting)
{
    const char *value = parser->pending.value;
    bool ends_open = *value && strchr(",\\", value[strlen(value) - 1]);
    bool is_indented = line_indent(parser) > parser->pending.indent;
    if (looks_like_a_setting) /* as the label socket=2 does */
        return parser->pending.setting->type->has_free_keys && ends_open && is_indented;
    return ends_open || is_indented;
}

static bool continue_list(struct config_parser *parser)
{
    char *value = parser->pending.value;
    size_t length = strlen(value);
    if (length > 0)
        memcpy(value + length, " ", sizeof " ");
    return add_to_value(parser, parser->line + line_indent(parser));
}

static bool begin_setting(struct config_parser *parser, const struct config_setting *setting,
                          const char *value)
{
    int *earlier_line = &parser->line_of_setting[setting - config_settings];
    if (*earlier_line) {
        const char *fix =
            setting->type->is_list ? "make them one list, with commas between" : "remove one of the two";
        return fail(parser, parser->line_number, "%s is already set on line %d: %s", setting->key,
                    *earlier_line, fix);
    }
    *earlier_line = parser->line_number;
    parser->pending.setting = setting;
    parser->pending.line_number = parser->line_number;
    parser->pending.indent = line_indent(parser);
    parser->pending.value[0] = '\0';
    return add_to_value(parser, value);
}

/* inih's handler. To inih, a line of voters, NAME=HOST:PORT, is a key and a value like any other. */
static int on_key(void *context, const char *section, const char *key, const char *start_of_value)
{
    struct config_parser *parser = context;
    const char *value = parser->line + strcspn(parser->line, "=:") + 1;
    value += strspn(value, " \t");
    char fault[TEXT_BYTES_MAX];
    const struct config_setting *setting = setting_find(key, fault);
    bool follows_list = parser->pending.setting && parser->pending.setting->type->is_list;
    bool is_in_own_section = !*section || strcasecmp(section, SECTION) == 0;
    if (is_in_own_section && follows_list && list_goes_on(parser, setting != NULL))
        return continue_list(parser);

    if (!apply_pending(parser))
        return false;
    if (!is_in_own_section)
        return fail(parser, parser->line_number,
                    "this is in an unknown section: remove the heading above, or make it [" SECTION "]");
    if (setting)
        return begin_setting(parser, setting, value);
    if (follows_list && strchr(value, ':'))
        return fail(parser, parser->line_number, "%.*s; if it is a voter, end the line before with a comma",
                    (int)strcspn(fault, ";"), fault);
    return fail(parser, parser->line_number, "%s", fault);
}

static void parse_text(struct config_parser *parser)
{
    parser->unread = parser->text;
    int first_bad_line = ini_parse_stream(next_line, parser, on_key, parser);
    apply_pending(parser);

    /* inih goes on after a line that it cannot parse, so an error of ours may be a later one. */
    bool has_earlier_error = *parser->error && parser->error_line_number <= first_bad_line;
    if (first_bad_line != 0 && !has_earlier_error) {
        *parser->error = '\0';
        fail(parser, first_bad_line,
             "write KEY = VALUE here, or start a comment with #. The file must be UTF-8");
    }
}

bool config_read_file(const char *path, struct config *config, char error[CONFIG_ERROR_BYTES])
{
    struct config_parser *parser = allocate(1, sizeof *parser);
    parser->path = path;
    parser->config = config;
    parser->error = error;
    *error = '\0';
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not hold the daemon */
    if (fd < 0) {
        fail(parser, WHOLE_FILE, "%s", strerror(errno));
    } else {
        if (read_text(parser, fd))
            parse_text(parser);
        close(fd);
    }
    free(parser);
    return !*error;
}
