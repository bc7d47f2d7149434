/* Sends back the files that a call's `outputs` match. */
#pragma once

#include "guest/link.h"
#include "guest/request.h"

/* Files go in the order of their names, each once. If their names and
 * contents come to more than `max_bytes`, none is sent. */
bool collect_files(struct link *link, uint32_t call, const struct request *request, uint64_t max_bytes,
                   struct error *err);
