/* `cases`: one program, run once for each of several inputs. Each run is placed anew, so it starts from
 * whatever state the sandbox's mode promises a call. */
#pragma once

#include "sandbox/tool.h"

/* Ends the request with the argument `stdin`, or with that of the first of `cases`. Either may be absent.
 * `cases` must outlive the call. */
bool cases_prepare(struct call *call, struct slice input, struct slice cases, struct error *err);

/* Notes the run that has just ended. Returns true if the call is now set up for another. */
bool cases_advance(struct call *call, const struct tool *tool, const struct spec *spec, size_t max_bytes);

/* Answers for all the runs. The first that failed gives the call its error. */
void cases_conclude(const struct call *call, struct answer *answer);

/* Of the case that is running, from 0; OUTPUT_NO_CASE for NULL. */
int64_t cases_index(const struct cases *cases);

void cases_free(struct cases *cases);
