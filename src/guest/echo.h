/* `ping`, which runs nothing and so needs no slot: any number can be on their way at once. */
#pragma once

#include "guest/link.h"

/* Answers the frame and returns true, if it is a ping's. */
bool echo_take(struct link *link, struct frame frame);
