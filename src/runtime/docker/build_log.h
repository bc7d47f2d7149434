/* What a build's package managers print, as lines of plain text, of which the last few are kept. No I/O. */
#pragma once

#include "base/buf.h"

/* In an error message, what comes before the tail. */
#define BUILD_LOG_HEADING ". The log ends:"

typedef void build_log_observer(const char *line);

/* Zeroed, it is ready for use. */
struct build_log {
    build_log_observer *observer; /* may be NULL */
    struct buf line;
    struct buf tail; /* each line begins with a line break; short enough for an error message */
    bool is_in_escape;
};

/* Takes the text of one of the engine's reports. */
void build_log_add(struct build_log *log, struct slice text);

/* Ends the last line, and returns the tail. */
const char *build_log_tail(struct build_log *log);

/* Leaves an empty log. */
void build_log_free(struct build_log *log);
