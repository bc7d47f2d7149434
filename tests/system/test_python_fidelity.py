"""The `python` tool beside `python main.py`: the same programs, run both ways, must do the same."""

import base64
import difflib
import json
import re
import struct

import pytest

from harness import python, shell
from python_programs import PROGRAMS, Program

pytestmark = pytest.mark.plain

SANDBOXES = {
    "clean": {"name": "docker", "options": {"mode": "clean", "nano_cpus": 0, "spares": 0}},
    "warm": {"name": "docker", "options": {"mode": "warm", "nano_cpus": 0, "spares": 0}},
    "local": {"name": "local"},
}
CALL_DIRECTORY = re.compile(r"(/work|/tmp/toolq-\w+)/[\w-]+")
SCIENCE = ["numpy", "pandas", "matplotlib.pyplot"]


def as_tool(program):
    return python(program.code, outputs=["*"], **program.arguments)


def as_command(program):
    files = program.arguments.get("files", {}) | {"main.py": program.code}
    return shell(["python3", "main.py"], outputs=["*"], **program.arguments | {"files": files})


def behaviour(result):
    """Returns lines, for a diff."""
    seen = {"error_kind": result.kind} | (result["result"] or {"error": result["error"]})
    text = json.dumps(seen, indent=1, sort_keys=True, ensure_ascii=False)
    return CALL_DIRECTORY.sub("DIRECTORY", text).replace("\\n", "\n").replace(", ", ",\n").splitlines()


def assert_alike(client, programs, in_a_row=False):
    commands = client.results(client.send_many(map(as_command, programs.values())))
    calls = map(as_tool, programs.values())
    tools = map(client.call, calls) if in_a_row else client.results(client.send_many(calls))
    faults = []
    for name, command, tool in zip(programs, commands, tools, strict=True):
        if (command["result"] or {}).get("exit_code") != programs[name].status:
            faults.append(f"{name}: the program itself is wrong: {command}")
        faults += difflib.unified_diff(
            behaviour(command), behaviour(tool), f"{name}: python main.py", "the tool", n=1, lineterm=""
        )
    if faults:
        pytest.fail("\n".join(faults), pytrace=False)


@pytest.fixture
def science(science_image, worker):
    defaults = {"image": science_image, "nano_cpus": 0, "spares": 0, "max_containers": 1}
    return lambda **options: worker(options=defaults | options)


@pytest.mark.parametrize("sandbox", SANDBOXES)
def test_programs_behave_as_under_python_main_py(worker, client, sandbox):
    worker({"concurrency": 4, "policy": {"rules": {"*": SANDBOXES[sandbox]}}})
    # A child in `clean` mode rehearses, and parks, only while no other call waits.
    assert_alike(client, PROGRAMS, in_a_row=sandbox == "clean")


def test_each_case_behaves_as_a_run_of_its_own(worker, client):
    worker()
    code = """
import os, sys
print(os.listdir(), hasattr(sys, "seen"))
sys.seen = open("left", "w")
1 / int(input())
"""
    cases = [{"stdin": text} for text in ("1", "0", "", "2")]
    program = Program(code, 1, {"cases": cases})
    command, tool = (
        [(case["exit_code"], case["stdout"], CALL_DIRECTORY.sub("", case["stderr"])) for case in result]
        for result in (client.call(way(program))["result"]["cases"] for way in (as_command, as_tool))
    )
    assert tool == command
    assert [status for status, *_ in tool] == [0, 1, 1, 0]


def assert_all_differ(client, code):
    """No word that the program prints may come twice, from calls or from the cases of one."""
    outputs = [result.stdout for result in client.results(client.send_many([python(code)] * 3))]
    cases = client.call(python(code, cases=[{"stdin": ""}] * 3))["result"]["cases"]
    words = "".join(outputs + [case["stdout"] for case in cases]).split()
    assert len(set(words)) == len(words) == 6 * len(outputs[0].split()) > 0


@pytest.mark.parametrize(
    "preload", [[], ["random", "secrets", "tempfile", "uuid", "multiprocessing"]], ids=len
)
def test_random_state_is_fresh(worker, client, preload):
    worker(options={"preload": preload, "spares": 0, "max_containers": 1})
    code = """
import multiprocessing, random, secrets, tempfile, uuid
print(random.random(), secrets.token_hex(), uuid.uuid4(), tempfile.mktemp(dir=""))
print(multiprocessing.current_process().authkey.hex())
"""
    assert_all_differ(client, code)


@pytest.mark.parametrize("preload", [[], ["numpy"], ["numpy.random"]], ids=str)
def test_numpys_random_state_is_fresh(science, client, preload):
    science(preload=preload)
    assert_all_differ(client, "import numpy as np; print(np.random.rand(), np.random.default_rng().random())")


def test_programs_behave_alike_with_libraries_preloaded(science, client):
    science(preload=SCIENCE)
    programs = {
        "seeded": "import numpy as np; np.random.seed(1); print(np.random.rand(3))",
        "BLAS": "import numpy as np; a = np.ones((400, 400)); print((a @ a).sum())",
        "warning": "import numpy as np; print(np.ones(1) / 0)",
        "frame": "import pandas as pd; f = pd.DataFrame({'a': [1, 2]}); print(f.describe()); f.to_csv('f')",
        "not imported": "print(sorted(globals()))",
    }
    shared = [
        *("traceback", "atexit", "finalizers", "unclosed file", "unclosed file in a module", "descriptors"),
        *("thread that outlives main", "main thread", "multiprocessing by fork", "process not joined"),
        *("futures", "logging", "unittest", "input", "time zone", "temporary directory", "hash seed"),
    ]
    assert_alike(
        client,
        {name: Program(code, 0, {}) for name, code in programs.items()}
        | {name: PROGRAMS[name] for name in shared},
    )


def png_sizes(result):
    assert result["success"], result
    sizes = []
    for name, file in sorted(result["result"].get("files", {}).items()):
        data = base64.b64decode(file["base64"])
        assert name.endswith(".png") and data.startswith(b"\x89PNG\r\n\x1a\n")
        sizes.append(struct.unpack(">II", data[16:24]))
    return sizes


@pytest.mark.parametrize("preload", [[], SCIENCE], ids=len)
def test_figures_that_are_shown_come_back_in_order(science, client, preload):
    science(preload=preload)
    code = """
import matplotlib.pyplot as plt
def draw(inches): plt.figure(figsize=(inches, 1), dpi=50).gca().plot([1, 2])
draw(1); draw(2); plt.show()
draw(3); plt.show()
draw(4); plt.savefig("saved.png"); plt.close()
draw(5)
print("drawn")
"""
    shown = client.call(python(code))
    assert png_sizes(shown) == [(50, 50), (100, 50), (150, 50)]
    assert (shown.stdout, shown["result"]["stderr"]) == ("drawn\n", "")

    code = (
        "import matplotlib.pyplot as plt; print(plt.get_fignums()); plt.figure(dpi=10); plt.savefig('a.png')"
    )
    saved = client.call(python(code, outputs=["*.png"]))
    assert (saved.stdout, png_sizes(saved)) == ("[]\n", [(64, 48)])
