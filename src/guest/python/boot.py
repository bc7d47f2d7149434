"""The first thing that an interpreter of the guest's runs: `python -c COMMAND [ROLE [MODULE...]]`.

COMMAND (see interpreter.c) has read all the files of this folder from descriptor 3 into `bundle`, each ended
by NUL. They use only the standard library of Python 3.8, and must leave no trace in `sys.modules`.

With a ROLE this is the fork server, which imports the MODULEs. With none it runs one call, whose order
follows the bundle.
"""

import sys

# In the bundle's order, after this file
PARTS = (
    "figures",
    "ending",
    "program",
    "parrot",
    "tool",
    "workspace",
    "orders",
    "resident",
    "call",
    "libraries",
    "parking",
    "rehearsal",
    "server",
)


def main(bundle: bytes) -> None:
    # The working directory may hold a call's files, which must not stand in for the modules used here.
    searches_script_directory = sys.path[:1] == [""]
    if searches_script_directory:
        del sys.path[0]

    if sys.version_info >= (3, 13):
        sys.modules.pop("linecache", None)  # which `-c` loads, and gives COMMAND as the text of "<string>"

    usual = set(sys.modules)
    builtins = dict(vars(sys.modules["builtins"]))  # a copy, for programs replace some
    package = sys.modules["toolq"] = type(sys)("toolq")
    for name, source in zip(PARTS, bundle.split(b"\0")[1:]):
        if name == "libraries" and len(sys.argv) == 1:
            break  # the rest is for the server
        module = type(sys)(f"toolq.{name}")
        vars(module).update(__package__="toolq", __builtins__=builtins)
        exec(compile(source, f"<toolq {name}>", "exec"), vars(module))
        setattr(package, name, module)

    # Before 3.10, to import `atexit` a second time loses what was registered.
    if sys.version_info < (3, 10):
        usual.add("atexit")
    for name in set(sys.modules) - usual:
        del sys.modules[name]

    runner = package.call.Runner(bundle, searches_script_directory)
    if len(sys.argv) == 1:
        runner.run_alone()
    else:
        package.server.serve(runner, in_container=sys.argv[1] == "container", preload=sys.argv[2:])


main(globals()["bundle"])
