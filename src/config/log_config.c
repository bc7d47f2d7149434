/* The `log` section. */
#include "config/reader.h"

static const struct choice formats[] = {{"text", LOG_FORMAT_TEXT}, {"json", LOG_FORMAT_JSON}, {0}};

static const struct choice levels[] = {
    {"debug", LOG_LEVEL_DEBUG},
    {"info", LOG_LEVEL_INFO},
    {"warning", LOG_LEVEL_WARNING},
    {"error", LOG_LEVEL_ERROR},
    {0},
};

const struct setting log_config_table[] = {
    {SETTING(struct log_config, "format", choice, format), .fallback = "\"text\"", .choices = formats},
    {SETTING(struct log_config, "level", choice, level), .fallback = "\"info\"", .choices = levels},
    {0},
};
