/* Any bytes as the file of settings, and as the key file. Each is refused with a reason, or gives values that
 * are within their bounds. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "daemon/config/config.h"
#include "proto/key_file.h"
#include "proto/text.h"
#include "tests/fuzz/engine/target.h"

static void check_warning(const char *text)
{
    REQUIRE(strlen(text) > 0);
}

static bool is_address(const char *text)
{
    char host[ADDRESS_BYTES_MAX];
    uint16_t port;
    return address_parse(text, host, &port);
}

static void check_values(const struct config *config)
{
    REQUIRE(name_is_valid(config->node) && *config->socket && config->log_level < LOG_LEVEL_COUNT);
    REQUIRE(config->silence_timeout_ms >= 100 && config->restart_grace_ms >= 100 &&
            config->stall_notice_ms >= 100);
    REQUIRE(!*config->listen || (is_address(config->listen) && *config->state_dir));
    REQUIRE(config->voters.count < VOTERS_MAX);
    for (const struct voter *voter = config->voters.list; voter < config->voters.list + config->voters.count;
         voter++)
        REQUIRE(name_is_valid(voter->name) && is_address(voter->address) &&
                voters_find(&config->voters, voter->name) == voter);
}

static void read_as_settings(const char *path)
{
    static struct config config, running;
    char error[CONFIG_ERROR_BYTES];
    if (!config_load(&(struct config_source){.file = path}, &config, error)) {
        REQUIRE(strncmp(error, path, strlen(path)) == 0 && strlen(error) > strlen(path) + 2);
        return;
    }
    check_values(&config);
    config_review(&config, check_warning);
    REQUIRE(config_load(&(struct config_source){0}, &running, error));
    config_adopt(&running, &config);
    check_values(&running);
    REQUIRE(!*config_adopt(&running, &config).taken);
}

static void read_as_keys(const char *path)
{
    static struct key_file file;
    char error[TEXT_BYTES_MAX];
    if (!key_file_read(path, &file, error)) {
        REQUIRE(strstr(error, path));
        return;
    }
    REQUIRE(file.count >= 1 && file.count <= CLUSTER_KEYS_MAX);
    for (size_t key = 0; key < file.count; key++) {
        for (size_t i = 0; i < CLUSTER_KEY_BYTES; i++) {
            const char *digits = file.text + file.offsets[key] + 2 * i;
            REQUIRE(strtoul((char[]){digits[0], digits[1], 0}, NULL, 16) == file.keys[key][i]);
        }
    }
}

static void run(const uint8_t *bytes, size_t size)
{
    int fd = memfd_create("input", MFD_CLOEXEC);
    REQUIRE(fd >= 0 && fchmod(fd, 0600) == 0 && write(fd, bytes, size) == (ssize_t)size);
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    read_as_settings(path);
    read_as_keys(path);
    close(fd);
}

#define DIGITS "0123456789abcdef0123456789ABCDEF"

static void seed(seed_sink *sink)
{
    static const char *const texts[] = {
        "[regroupd]\nnode = a\nvoters = a=h:1, b=[::1]:2,\n  c=h:3 # three\nstate_dir = \"/x y\"\nkey_file: "
        "/k\n",
        "\ufeffsilence_timeout = 250ms\r\nrestart_grace = 1min\nstall_notice=1h\nlog_level = "
        "error\nkill_excluded = no\n",
        "node = a.example\nvoters = a=h:1 \\\nb=h:2\nmetrics_listen = h:9\nwatch_gpus = on\nsocket = /s\n",
        "silence_timeout = 1.5 seconds\n",
        "silense-timeout = 3s\n",
        "# keys\n" DIGITS DIGITS "\r\n" DIGITS DIGITS " # old\n",
    };
    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        sink((const uint8_t *)texts[i], strlen(texts[i]));
    char *printed;
    size_t size;
    FILE *out = open_memstream(&printed, &size);
    config_print_file(out);
    fclose(out);
    sink((const uint8_t *)printed, size);
    free(printed);
}

const struct target target = {run, seed, NULL};
