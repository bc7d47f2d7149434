/* What a batch's input must look like. */
#pragma once

#include "cli/batch/lines.h"

/* Judges the file by its first line that is not blank, and refuses one in which every line would be bad. */
bool input_check_form(const struct lines *input, const struct line *first, struct error *err);

/* Fails with the error for that line's result. Either way, `job_id` is the line's own, to free(), or NULL. */
bool input_check_line(const struct lines *input, const struct line *line, char **job_id, struct error *err);
