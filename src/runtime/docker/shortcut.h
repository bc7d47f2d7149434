/* A socket straight to a guest. An attach passes through two of the engine's processes each way, which costs
 * more than all of toolq's own work on a short call.
 *
 * Where the engine's host has the worker's files, each container is given a socket of its own to connect to,
 * and the worker stops listening there before it sends any call. A guest that cannot connect speaks on the
 * attach, which in any case still tells of the container's end. */
#pragma once

#include "config/spec.h"
#include "net/stream.h"

#define SHORTCUT_MOUNT "/.toolq-channel"

/* Embed it in its owner, zeroed. */
struct shortcuts {
    char *directory; /* private, and made when first needed */
    int lock;
    bool are_given_up;
};

struct shortcut;

/* `data` is as for a stream. Returns NULL if there can be no shortcut. */
struct shortcut *shortcut_open(struct shortcuts *shortcuts, struct loop *loop, const char *name,
                               void (*data)(void *context, struct slice bytes), void *context);

/* What to mount at SHORTCUT_MOUNT. */
const char *shortcut_path(const struct shortcut *shortcut);

/* Puts a file beside the socket, once, for the container to mount. Returns its path, which lasts as long as
 * the shortcut, or NULL. */
const char *shortcut_lend_file(struct shortcut *shortcut, struct slice content);

/* As stream_output(), or NULL unless the guest has connected. This and the next three accept NULL. */
struct buf *shortcut_output(struct shortcut *shortcut);

/* Stops listening. Call it when the guest speaks on the attach, for tool code could connect in its place. */
void shortcut_forgo(struct shortcut *shortcut);

/* Makes the guest exit, as closing the attach does one that speaks there. */
void shortcut_hang_up(struct shortcut *shortcut);
void shortcut_close(struct shortcut *shortcut);

/* Whether the engine may have refused a container for its shortcut, which can be NULL. If so, try another. */
bool shortcuts_note_refusal(struct shortcuts *shortcuts, const struct shortcut *shortcut, int status,
                            const char *refusal);

/* Call it before any container is created. If that one would see the sockets, there are no more of them: its
 * tool code could answer for another's guest. */
void shortcuts_keep_from(struct shortcuts *shortcuts, const struct spec *spec);

void shortcuts_free(struct shortcuts *shortcuts);
