/* The Lua files of this folder, each behind prelude.lua. */
#pragma once

enum script {
    SCRIPT_PREPARE,
    SCRIPT_RECLAIM,
    SCRIPT_COMMIT,
    SCRIPT_TIDY,
    SCRIPT_LEAVE,
    SCRIPT_COUNT
};

extern const char *const redis_queue_scripts[SCRIPT_COUNT];
