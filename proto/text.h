/* How values are written and read by people, the same way in every program. A parse returns whether the
 * whole text is valid. */
#ifndef PROTO_TEXT_H
#define PROTO_TEXT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "proto/bounds.h"
#include "view.pb-c.h"

/* A struct, so that it can be returned by value and used within one printf. */
struct duration_text {
    char text[32];
};

/* Takes a whole number with a unit, in any case: ms, s, min, h or d. Spaces may come before the unit. */
bool duration_parse(const char *text, uint64_t *ms);

/* Writes the duration in the largest unit that divides it, such as "2min" or "1500ms". */
struct duration_text duration_format(uint64_t ms);

/* Takes decimal digits only, with a value of at most max. */
bool number_parse(const char *text, uint64_t max, uint64_t *number);

/* Takes 1, true, yes or on, and 0, false, no or off, in any case. */
bool boolean_parse(const char *text, bool *value);

/* Takes HOST:PORT, where an IPv6 address is in brackets and the port is not 0. host gets no brackets. */
bool address_parse(const char *text, char host[ADDRESS_BYTES_MAX], uint16_t *port);

/* Writes ascending ids as "0-3,7", ending in "..." if they do not fit. size is at least 32. */
void ranges_format(const uint32_t *ids, size_t count, char *out, size_t size);

/* A name is 1 to NAME_BYTES_MAX letters, digits and characters of NAME_PUNCTUATION, so it is safe in any
 * output. */
#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define NAME_PUNCTUATION "._-:@+/="
bool name_is_valid(const char *name);

/* Copies text from a client, with '?' for each byte that is not printable ASCII. It cuts the text to fit
 * size, which includes the terminator. */
void text_copy_printable(char *out, size_t size, const char *text);

/* The names that logs, JSON and metrics show. A value that this version lacks is "unknown". */
const char *method_name(Rg__Method method);
const char *rebuild_name(Rg__Rebuild rebuild);
const char *event_kind_name(Rg__Event__Kind kind);

#endif
