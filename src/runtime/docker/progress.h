/* The reports that the engine streams during a pull or a build, one JSON object to a line. It has said 200
 * before it knows how the work will end, so errors come as reports too. */
#pragma once

#include "net/http.h"

/* Zeroed, it is ready for use. */
struct progress {
    void (*output)(struct progress *progress, struct slice text); /* what a build prints; may be NULL */
    struct buf line;                                              /* the start of a report */
    struct error fault;                                           /* the first that was reported */
};

void progress_read(struct progress *progress, struct slice bytes);

/* Takes the end of the exchange, and leaves `progress` ready for another. Fails if the work did. */
bool progress_end(struct progress *progress, const struct http_response *response, const struct error *lost,
                  struct error *err);

void progress_free(struct progress *progress);
