/* What `shell` needs to leave a command running in a session. */
#pragma once

#include "sandbox/tool.h"

/* Makes a background command of a call that is otherwise prepared. */
bool background_prepare(struct call *call, const struct spec *spec, struct error *err);

/* Answers with its `process_id`. */
void background_conclude(const struct call *call, const struct spec *spec, struct answer *answer);
