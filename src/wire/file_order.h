/* What a file tool is asked to do. It travels as the standard input of a call with RUN_FILE_TOOL. The answer
 * is a block that holds the tool's result, except that what `read_file` read comes as a FILE. */
#pragma once

#include "base/buf.h"

enum file_action {
    FILE_READ,
    FILE_WRITE,
    FILE_EDIT,
    FILE_GREP,
    FILE_GLOB,
};

enum grep_mode {
    GREP_CONTENT,
    GREP_FILES,
    GREP_COUNT,
};

enum file_text {
    FILE_WORKDIR, /* as callers know it; if relative, they are shown its real path */
    FILE_PATH,
    FILE_CONTENT, /* to write, or to put in place of FILE_SOUGHT */
    FILE_SOUGHT,  /* the old text, or the regular expression */
    FILE_INCLUDE, /* a glob */
    FILE_EXCLUDE,
    FILE_TEXTS,
};

/* Each field is the argument of that name, unless it says otherwise. */
struct file_options {
    enum file_action action;
    enum grep_mode output_mode;
    uint64_t max_bytes; /* of content or matches in the answer */
    uint64_t offset, byte_offset, limit, before, after;
    uint32_t mode;
    bool by_bytes;   /* there is a `byte_offset` */
    bool force_mode; /* `mode` is for a file that exists, too */
    bool append, replace_all, ignore_case, literal, hidden;
};

struct file_order {
    struct file_options options;
    struct slice texts[FILE_TEXTS]; /* once decoded, each is followed by a NUL */
};

void file_order_encode(struct buf *out, const struct file_order *order);

/* The texts point into `bytes`. Returns false if those are too few. */
bool file_order_decode(struct file_order *order, struct slice bytes);
