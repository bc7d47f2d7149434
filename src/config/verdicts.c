#include "config/verdicts.h"

enum {
    MAX_BYTES = 1 << 20
};

struct verdict *verdicts_find(const struct verdicts *verdicts, struct slice key)
{
    struct verdict *verdict;

    HASH_FIND(hh, verdicts->table, key.data, key.size, verdict);
    return verdict;
}

struct verdict *verdicts_add(struct verdicts *verdicts, struct slice key)
{
    size_t size = sizeof(struct verdict) + key.size;
    struct verdict *verdict = mem_alloc(size);

    if (verdicts->bytes + size > MAX_BYTES)
        verdicts_clear(verdicts);
    verdicts->bytes += size;
    memcpy(verdict->key, key.data, key.size);
    HASH_ADD_KEYPTR(hh, verdicts->table, verdict->key, key.size, verdict);
    return verdict;
}

void verdicts_clear(struct verdicts *verdicts)
{
    struct verdict *verdict = verdicts->table;

    HASH_CLEAR(hh, verdicts->table);
    for (struct verdict *next; verdict; verdict = next) {
        next = verdict->hh.next;
        free(verdict);
    }
    verdicts->bytes = 0;
}
