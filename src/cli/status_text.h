/* A status report for the terminal. Whatever it holds, no character comes out that would steer one. */
#pragma once

#include "base/buf.h"

/* `report` is valid JSON. The tables fit in 100 columns. */
void status_write_text(struct slice report, struct buf *out);

/* The same JSON, in ASCII and on one line. */
void status_write_json(struct slice report, struct buf *out);
