/* The Model Context Protocol: versions, and the methods of a server that has only tools. */
#pragma once

#include "cli/mcp/caller.h"

struct server_plan {
    const struct config *config;
    struct session_name name;
    bool keeps_session;
    size_t max_text_bytes;
};

/* Serves standard input until it ends, or a signal comes. */
bool server_run(const struct server_plan *plan, struct error *err);
