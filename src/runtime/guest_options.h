/* The guest's command line, which guest/binary.h describes, as it follows from a spec. */
#pragma once

#include "runtime/mounts.h"

void guest_options_add(struct strlist *argv, const struct spec *spec, const char *work);

/* The same and more, for a guest that has a container to itself. */
void guest_options_add_for_container(struct strlist *argv, const struct spec *spec,
                                     const struct mounts *mounts);
