/* Unit tests on Check. A test registers itself, in a suite named after its file:
 *
 *     TEST(empty_text_is_refused) { ck_assert(...); } */
#pragma once

#include "base/slice.h"

#include <check.h>

void unit_register(const char *file, const TTest *test);

#define TEST(name)                                                                                           \
    static void name##_body(void);                                                                           \
    START_TEST(name)                                                                                         \
    {                                                                                                        \
        name##_body();                                                                                       \
    }                                                                                                        \
    END_TEST                                                                                                 \
    __attribute__((constructor)) static void name##_register(void)                                           \
    {                                                                                                        \
        unit_register(__FILE__, name);                                                                       \
    }                                                                                                        \
    static void name##_body(void)

#define assert_slice(actual, expected)                                                                       \
    ck_assert_msg(slice_equal(actual, SLICE(expected)), "got `%.*s`, not `%s`", SLICE_ARG(actual), expected)

#define assert_mentions(text, part)                                                                          \
    ck_assert_msg(strstr(text, part), "`%s` does not mention `%s`", text, part)
