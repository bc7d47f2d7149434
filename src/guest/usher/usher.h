/* The usher brings the guest into a pod, where nothing can be uploaded. It is small enough for a ConfigMap,
 * and plays every container's part:
 *
 *     toolq-usher furnish FROM TO          init: makes the directory TO, as a copy of FROM if there is that
 *     toolq-usher hold                     `link`: keeps the container up until the guest has gone
 *     toolq-usher await GUEST_OPTION...    `tool`: waits for the channel, and becomes the guest
 *     toolq-usher lead SIZE [--offline]    an exec in `link`: reads the guest from its input, and gives its
 *                                          input and output to `await`
 *
 * So the guest is PID 1 of its container, and speaks on an exec's streams, which no log records. The exec's
 * process is in another container, out of reach of tool code, and off the path of a call. */
#pragma once

#define USHER_NAME "toolq-usher"
#define USHER_DIRECTORY "/.toolq/usher"
#define USHER_PATH USHER_DIRECTORY "/" USHER_NAME

/* Shared by both containers, and writable only in `link`. */
#define USHER_GUEST_DIRECTORY "/.toolq/guest"

#define USHER_FURNISH "furnish"
#define USHER_HOLD "hold"
#define USHER_AWAIT "await"
#define USHER_LEAD "lead"
#define USHER_OFFLINE "--offline"
