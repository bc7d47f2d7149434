/* `clean` mode: returns the container to how it was at the start, once a call's processes are dead. */
#pragma once

#include "guest/guest.h"

struct wiper;

/* Notes the state to return to, so no call may have run yet. It lasts as long as the process. */
struct wiper *wiper_new(const struct guest *guest, struct error *err);

/* Fails if anything of the call may be left. */
bool wiper_wipe(struct wiper *wiper, struct error *err);
