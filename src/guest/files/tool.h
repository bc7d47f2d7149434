/* A keeper's side of the file tools: see wire/file_order.h. */
#pragma once

#include "guest/guest.h"
#include "guest/link.h"
#include "guest/request.h"

/* Brief work is done and answered at once, and leaves `pid` 0. Otherwise that is the call's main process. */
bool file_tool_start(const struct guest *guest, struct request *request, struct link *link, uint32_t call,
                     pid_t *pid, struct error *err);

/* Passes on the answer of such a process, if there was one. It must have ended well. */
void file_tool_finish(const struct request *request, struct link *link);
