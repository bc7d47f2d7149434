#include "queues/redis/scripts.h"

/* The assembler finds the files on the include path. */
#define EMBED_AFTER(prelude, name)                                                                           \
    __asm__(".pushsection .rodata\n"                                                                         \
            ".globl " #name "_lua\n" #name "_lua:\n" prelude ".incbin \"queues/redis/" #name ".lua\"\n"      \
            ".byte 0\n"                                                                                      \
            ".popsection");                                                                                  \
    extern const char name##_lua[]
#define EMBED(name) EMBED_AFTER(".incbin \"queues/redis/prelude.lua\"\n", name)

EMBED(prepare);
EMBED(reclaim);
EMBED(commit);
EMBED(tidy);
EMBED(leave);
EMBED_AFTER("", dead);
EMBED_AFTER("", swap);
EMBED_AFTER("", send);
EMBED_AFTER("", post);
EMBED_AFTER("", posts);

const char *const redis_dead_script = dead_lua;

const char *const redis_queue_scripts[SCRIPT_COUNT] = {
    [SCRIPT_PREPARE] = prepare_lua, [SCRIPT_RECLAIM] = reclaim_lua, [SCRIPT_COMMIT] = commit_lua,
    [SCRIPT_TIDY] = tidy_lua,       [SCRIPT_LEAVE] = leave_lua,
};

const char *const redis_store_scripts[STORE_SCRIPT_COUNT] = {
    [STORE_SCRIPT_SWAP] = swap_lua,
    [STORE_SCRIPT_SEND] = send_lua,
    [STORE_SCRIPT_POST] = post_lua,
    [STORE_SCRIPT_POSTS] = posts_lua,
};
