/* A node's labels, such as its rack. They travel as text: KEY=VALUE, with commas between. */
#ifndef PROTO_LABELS_H
#define PROTO_LABELS_H

#include <stdbool.h>
#include <stddef.h>

#include "proto/bounds.h"

/* With these, the labels of NODES_MAX nodes fit in one answer. */
enum {
    LABELS_MAX = 16,
    LABELS_BYTES_MAX = 256, /* of the whole text, with the terminator */
};

#define LABEL_PUNCTUATION "._-:/"

struct labels {
    size_t count;
    struct {
        char key[LABELS_BYTES_MAX], value[LABELS_BYTES_MAX];
    } list[LABELS_MAX];
    char text[LABELS_BYTES_MAX]; /* with one comma between two labels, and no blanks */
};

/* Commas, blanks and backslashes separate labels. A key and a value are letters, digits and characters of
 * LABEL_PUNCTUATION, so they are safe in any output. On failure there are no labels, and why, which has
 * TEXT_BYTES_MAX bytes or is NULL, says what is wrong. */
bool labels_parse(const char *text, struct labels *labels, char *why);

#endif
