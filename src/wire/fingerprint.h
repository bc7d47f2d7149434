#pragma once

#include "base/encoding.h"
#include "wire/envelope.h"

/* A digest of what a call does: its tool, arguments, executor and session. How it is sent and how long it may
 * take do not count, nor do white space and the order of members, down to the fourth level of arguments. */
void envelope_fingerprint(const struct envelope *envelope, char out[DIGEST_TEXT_SIZE]);
