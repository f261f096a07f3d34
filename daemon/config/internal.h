/* What the files that read and check the settings share. */
#ifndef DAEMON_CONFIG_INTERNAL_H
#define DAEMON_CONFIG_INTERNAL_H

#include "daemon/config/config.h"

struct config_value_type {
    const char *takes; /* for the help and for errors, such as "true or false" */
    /* Fills the field, which is zeroed and has this size. On failure it may leave a hint that is more exact
     * than `takes`. */
    bool (*parse)(const char *text, void *field, size_t size, char hint[TEXT_BYTES_MAX]);
    /* Writes the field as parse takes it, or leaves text empty if it has no value. */
    void (*format)(const void *field, char *text, size_t size);
    bool is_list;       /* so it may go on over several lines of the file */
    bool has_free_keys; /* a line of the list may look like a setting */
};

struct config_setting {
    const char *key;
    size_t offset, size; /* in struct config */
    const struct config_value_type *type;
    const char *default_value; /* NULL if there is none, or if load.c derives it */
    bool reloads;              /* a change takes effect on SIGHUP, with no restart */
    const char *help;
};

/* values.c */

extern const struct config_value_type socket_type, path_type, name_type, address_type, voters_type,
    timeout_type, window_type, failure_count_type, node_count_type, labels_type, boolean_type, log_level_type;

/* settings.c */

extern const struct config_setting config_settings[]; /* ends with a NULL key */

/* In any letter case, and with '-' for '_'. If there is none, error gives the likely one. */
const struct config_setting *setting_find(const char *key, char error[TEXT_BYTES_MAX]);

/* Parses the value into the config. On failure, error says what the setting takes. */
bool setting_apply(const struct config_setting *setting, const char *value, Rg__DaemonSetting__Source source,
                   struct config *config, char error[TEXT_BYTES_MAX]);

/* file.c */

/* Applies the settings that the file gives, over those that config has. */
bool config_read_file(const char *path, struct config *config, char error[CONFIG_ERROR_BYTES]);

#endif
