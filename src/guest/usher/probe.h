/* Whether a pod is really offline. A cluster accepts a NetworkPolicy even if nothing there enforces it. */
#pragma once

#include "base/error.h"

/* Tries what any pod with a network can reach: the cluster's API and its name server. */
bool probe_is_cut_off(struct error *err);
