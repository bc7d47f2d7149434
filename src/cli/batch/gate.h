/* Says when a pipe, socket or terminal can be used without blocking. The descriptor keeps its mode, for
 * other processes share that. */
#pragma once

#include "base/buf.h"
#include "base/loop.h"

struct gate;

/* `event` is UV_READABLE or UV_WRITABLE. Returns NULL for a descriptor that never makes one wait, such as a
 * file's. The other functions take NULL as a gate that is always open. */
struct gate *gate_new(struct loop *loop, int fd, int event, loop_callback *opened, void *context);
void gate_free(struct gate *gate);

/* Whether one read, or one write of up to PIPE_BUF bytes, would return at once. If not, `opened` is called
 * when it would. */
bool gate_is_open(struct gate *gate);

/* Moves `bytes` to `fd`, the gate's descriptor, for as long as the gate is open. Sets errno if it fails. */
bool gate_write(struct gate *gate, int fd, struct buf *bytes);
