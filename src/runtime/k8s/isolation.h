/* Whether a namespace's NetworkPolicies cut a pod off. No I/O. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

/* `policies` is a NetworkPolicyList, and `labels` the pod's. Policies only ever add to what is allowed, so
 * one must select the pod in each direction, and none that does may have a rule for it. */
bool isolation_check(struct slice policies, struct slice labels, struct error *err);
