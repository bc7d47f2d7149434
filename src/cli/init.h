#pragma once

#include "base/error.h"

/* PID 1 inherits every orphan in its container, and gets no signal that it does not handle. So as PID 1 this
 * forks, and returns in the child alone. The parent passes signals on, reaps, and exits as the child does.
 * In any other process it does nothing. */
bool init_split_off(struct error *err);
