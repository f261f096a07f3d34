/* The parts of the configuration, as they see each other. */
#ifndef DAEMON_CONFIG_INTERNAL_H
#define DAEMON_CONFIG_INTERNAL_H

#include "daemon/config/config.h"

enum { SETTINGS_MAX = 32 };

struct setting;

struct value_type {
    const char *takes;
    /* field is zeroed. On failure it may leave a hint, which is more exact than takes. */
    bool (*parse)(const char *text, void *field, size_t size, char hint[TEXT_BYTES_MAX]);
    bool is_list;
};

struct setting {
    const char *key;
    size_t offset, size; /* in struct config */
    const struct value_type *type;
    const char *initial; /* NULL: none, or one that follows from other things */
    enum { NEEDS_RESTART, RELOADS } change;
    const char *help;
};

/* values.c */

extern const struct value_type socket_type, path_type, name_type, address_type, voters_type, timeout_type,
    boolean_type, log_level_type;

/* settings.c */

extern const struct setting settings[]; /* ends with a NULL key */

/* In any letter case, and with '-' for '_'. If there is none, error gives the likely one. */
const struct setting *setting_find(const char *key, char error[TEXT_BYTES_MAX]);

bool setting_apply(const struct setting *setting, const char *value, struct config *config,
                   char error[TEXT_BYTES_MAX]);

/* file.c */

bool config_read_file(const char *path, struct config *config, char error[CONFIG_ERROR_BYTES]);

#endif
