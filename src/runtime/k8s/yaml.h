/* YAML, read by turning it into JSON. */
#pragma once

#include "base/buf.h"
#include "base/error.h"

/* Appends the first document. Every scalar becomes a string, but for a null. Errors quote nothing from it. */
bool yaml_to_json(struct buf *out, struct slice text, struct error *err);
