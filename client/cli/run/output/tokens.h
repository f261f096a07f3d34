/* Cuts what a program writes into text, and the codes with which it steers a terminal. No I/O. */
#ifndef CLIENT_CLI_RUN_OUTPUT_TOKENS_H
#define CLIENT_CLI_RUN_OUTPUT_TOKENS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum {
    LINE_BYTES_MAX = 64 << 10, /* a longer line is shown in parts */
    CODE_BYTES_MAX = 4096,     /* a longer escape sequence is none; a link's address makes the longest */
    LABEL_BYTES = 16,
};

enum output_token_kind {
    TOKEN_TEXT,
    TOKEN_NEWLINE,
    TOKEN_RETURN, /* to the start of the line */
    TOKEN_UP,     /* by count rows */
    TOKEN_DOWN,   /* likewise */
    TOKEN_STYLE,  /* a colour or the like; its count is 0 if it first resets them all */
    TOKEN_ERASE_LINE,
    TOKEN_ERASE_REST,  /* of the line */
    TOKEN_ERASE_BELOW, /* the rest of the line, and all rows under it */
    TOKEN_LEFT,        /* by count columns */
    TOKEN_RIGHT,       /* likewise */
    TOKEN_IN_LINE,     /* any other code that acts only within the line, such as a link */
    TOKEN_OTHER,       /* any other code, such as one that clears the screen */
};

struct output_token {
    enum output_token_kind kind;
    const char *bytes;
    size_t length; /* 0 if there is no token yet */
    uint32_t count;
};

/* The first token of some bytes. If more may come, it holds back the start of a code or of a character. */
struct output_token token_first(const char *bytes, size_t length, bool more_may_come);

/* The longest start of a text that has up to length_max bytes, and splits no character. */
size_t text_cut_point(const char *text, size_t length, size_t length_max);

/* Whether it has nothing but spaces and codes, as a bar that has been wiped. */
bool text_is_blank(const char *text, size_t length);

#endif
