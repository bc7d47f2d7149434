/* The Lua files of this folder. Each of the queue's is behind prelude.lua. */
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

extern const char *const redis_dead_script;

enum store_script {
    STORE_SCRIPT_SWAP,
    STORE_SCRIPT_SEND,
    STORE_SCRIPT_POST,
    STORE_SCRIPT_POSTS,
    STORE_SCRIPT_COUNT
};

extern const char *const redis_store_scripts[STORE_SCRIPT_COUNT];
