/* One call, through a worker in this process. */
#pragma once

#include "config/config.h"

/* Fills the empty `result` with the ToolResult, and returns CLI_OK. If there is none, as after a signal, it
 * returns the status to exit with. */
int exchange_once(const struct config *config, struct slice envelope, struct buf *result);
