/* tests/system/test_policy.py compares many more cases with Python itself. */
#include "config/glob.h"
#include "tests/unit/unit.h"

TEST(patterns_mean_what_they_mean_in_python)
{
    static const struct {
        const char *pattern, *name;
        bool matches;
    } cases[] = {
        {"", "", true},
        {"**", "", true},
        {"?", "", false},
        {"a*", "A", false},
        {"*", "a/\n.", true},
        {"\\*", "\\x", true},
        {"\\*", "*", false},
        {"[^a]", "^", true},
        {"[^a]", "b", false},
        {"[!a]", "b", true},
        {"[]]", "]", true},
        {"[!]]", "]", false},
        {"[]", "[]", true},
        {"[!", "[!", true},
        {"[a-]", "-", true},
        {"[z-a]", "z", false},
        {"[!z-a]", "q", true},
        {"[z-a!b]", "q", true},
        {"[a-c-e]", "d", false},
        {"[[:alpha:]]", "a", false},
        {"?", "é", true},
        {"??", "é", false},
        {"[α-ω]", "λ", true},
        {"*?", "😀", true},
        {"?", "\xED\xA0\x80", true},
    };

    for (size_t i = 0; i < sizeof(cases) / sizeof(cases[0]); i++)
        ck_assert_msg(glob_match(cases[i].pattern, cases[i].name) == cases[i].matches, "`%s` on `%s`",
                      cases[i].pattern, cases[i].name);
}

TEST(a_character_that_is_cut_short_stays_inside_the_name)
{
    ck_assert(glob_match("a?", "a\xF0\x9F"));
}

/* A matcher that tried every way to share the name among the stars would never finish. */
TEST(many_stars_on_a_long_name_finish)
{
    static const char pattern[] = "*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*a*b";
    char name[2048] = {0};

    memset(name, 'a', sizeof(name) - 1);
    ck_assert(!glob_match(pattern, name));
    name[sizeof(name) - 2] = 'b';
    ck_assert(glob_match(pattern, name));
}
