/* Allocation. Sizes that come from outside are checked against a limit before they get here, so
 * running out of memory is not an error to pass up: these functions abort instead. */
#pragma once

#include <stddef.h>
#include <stdlib.h>
#include <sys/param.h>

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define PRINTF_LIKE(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#define UNUSED __attribute__((unused))

/* Calls function(&variable) when the variable goes out of scope. */
#define CLEANUP(function) __attribute__((cleanup(function)))
#define AUTO_FREE CLEANUP(mem_free_at)

/* Returns zeroed memory. */
void *mem_alloc(size_t size) __attribute__((malloc, returns_nonnull));
void *mem_resize(void *block, size_t count, size_t size) __attribute__((returns_nonnull));
char *mem_strdup(const char *text) __attribute__((malloc, returns_nonnull));
char *mem_format(const char *format, ...) PRINTF_LIKE(1) __attribute__((malloc, returns_nonnull));

static inline void mem_free_at(void *pointer_address)
{
    free(*(void **)pointer_address);
}
