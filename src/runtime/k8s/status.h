/* What a pod's status means for its sandbox. No I/O. */
#pragma once

#include "base/error.h"
#include "base/slice.h"

enum pod_status {
    POD_PENDING,
    POD_UNSCHEDULABLE, /* for now; `err` says why */
    POD_RUNNING,       /* both containers are */
    POD_STOPPED,       /* a container has exited, and `err` says no more than that */
    POD_FAILED,        /* `err` has the cause, with a kind as for a container */
};

/* Once a pod `has_guest`, tool code can write its container's termination message, so that is left out. */
enum pod_status status_read(struct slice pod, bool is_deleted, bool has_guest, struct error *err);
