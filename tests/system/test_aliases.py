"""`toolq aliases`, where it cannot write a table. test_parrot.py has it search a real image."""

import pytest

from harness import BUSYBOX_IMAGE, PYTHON_IMAGE


@pytest.mark.parametrize(
    "image, words", [(PYTHON_IMAGE, "No module named 'parrot'"), (BUSYBOX_IMAGE, "no `python3`")]
)
def test_an_image_that_cannot_be_searched_says_why(toolq, engine, image, words):
    done = toolq("aliases", "--image", image, engine=engine)
    assert (done.returncode, done.stdout) == (1, "")
    assert words in done.stderr


def test_without_an_image_the_policy_decides(toolq):
    config = {"policy": {"rules": {"shell": "local"}}}
    done = toolq("aliases", config=config)
    assert done.returncode == 1 and "no rule matches the tool `python`" in done.stderr
    assert toolq("aliases", "--image", PYTHON_IMAGE, config=config).returncode == 2
