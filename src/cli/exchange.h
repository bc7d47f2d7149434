/* One call, through a worker in this process. */
#pragma once

#include "cli/echo.h"
#include "config/config.h"

/* Fills the empty `result` with the ToolResult, and returns CLI_OK. If there is none, as after a signal, it
 * returns the status to exit with. `echo` gets the events, and may be NULL if none are asked for. */
int exchange_once(const struct config *config, struct slice envelope, struct buf *result, struct echo *echo);
