#include "tests/unit/unit.h"

#include <stdlib.h>

static SRunner *runner;

/* The constructors of one file run together, so a new file name starts a new suite. */
void unit_register(const char *file, const TTest *test)
{
    static const char *current_file = "";
    static TCase *current;

    if (!runner)
        runner = srunner_create(NULL);
    if (strcmp(file, current_file) != 0) {
        Suite *suite = suite_create(basename(file));

        current_file = file;
        current = tcase_create(basename(file));
        tcase_set_timeout(current, 60);
        suite_add_tcase(suite, current);
        srunner_add_suite(runner, suite);
    }
    tcase_add_test(current, test);
}

int main(void)
{
    srunner_run_all(runner, CK_ENV);

    int failed = srunner_ntests_failed(runner);

    srunner_free(runner);
    return failed == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
