"""Programs that must behave alike under the `python` tool and under `python main.py`.

None prints anything that differs between two runs, but for the name of its directory.
"""

import textwrap
from dataclasses import dataclass

PROGRAMS = {}


@dataclass
class Program:
    code: str
    status: int  # shows that the program does what it was written to do
    arguments: dict


def program(name, code, status=0, **arguments):
    assert name not in PROGRAMS
    PROGRAMS[name] = Program(textwrap.dedent(code).removeprefix("\n"), status, arguments)


# What the interpreter looks like

program("nothing", "")
program("globals", "print({k: v if k != '__loader__' else vars(v) for k, v in globals().items()})")
program(
    "main module",
    """
    import sys, __main__
    print(__main__, vars(__main__) is globals(), type(__loader__), sys.modules["__main__"] is __main__)
    """,
)
program("argv and path", "import sys; print(sys.argv, sys.path, sys.orig_argv[1:], sys.prefix)")
program("executable", "import os, sys; print(os.path.realpath(sys.executable))")
program("flags", "import sys; print(sys.flags, sys.warnoptions, sys._xoptions, sys.dont_write_bytecode)")
program("modules", "import sys; print(sorted(sys.modules))")
program("attributes of sys", "import sys; print(sorted(vars(sys)))")
program("builtins", "import builtins; print(sorted(vars(builtins)), open, print, exit, quit)")
program(
    "hooks",
    """
    import sys
    print(sys.excepthook, sys.displayhook, sys.unraisablehook, sys.gettrace(), sys.getprofile())
    print(sys.exc_info())
    # docs/python.md owns up to one more finder, which waits for matplotlib.
    print([f.__module__ for f in sys.meta_path if f.__module__ != "toolq.figures"], len(sys.path_hooks))
    """,
)
program("collector", "import gc; print(gc.isenabled(), gc.get_threshold(), gc.callbacks, gc.garbage)")
program("environment", "import os; print(sorted(os.environ.items()))", env={"A": "é = b", "EMPTY": ""})
program("environment in C", "import os; os.execvp('printenv', ['printenv', 'A', 'HOME'])", env={"A": "b"})
program("home", "import os, site; print(os.path.expanduser('~'), site.USER_SITE)", env={"HOME": "/elsewhere"})
program("directory", "import os; print(os.getcwd(), os.listdir(), os.umask(0), os.stat(__file__).st_mode)")
program("descriptors", "import os; print(os.listdir('/proc/self/fd'), os.open('main.py', os.O_RDONLY))")
program(
    "standard descriptors",
    """
    import fcntl, os
    for fd in 0, 1, 2:
        print(os.fstat(fd).st_mode, fcntl.fcntl(fd, fcntl.F_GETFL), os.get_inheritable(fd), os.isatty(fd))
    """,
    stdin="text",
)
program(
    "standard streams",
    """
    import sys
    for s in sys.stdin, sys.stdout, sys.stderr:
        print(s, s.errors, s.line_buffering, s.write_through, s.seekable(), s.buffer, s.buffer.raw)
    print(sys.stdin is sys.__stdin__, sys.stdout is sys.__stdout__, sys.stderr is sys.__stderr__)
    """,
    stdin="text",
)
program(
    "signal state",
    """
    import signal
    print([signal.getsignal(n) for n in range(1, 32)], signal.set_wakeup_fd(-1), signal.alarm(0))
    print([s for s in open("/proc/self/status") if s.startswith(("SigBlk", "SigIgn", "SigCgt", "SigPnd"))])
    """,
)
program(
    "process state",
    """
    import os
    print(open("/proc/self/limits").read(), os.nice(0), os.sched_getscheduler(0), os.sched_getaffinity(0))
    print(os.getpgid(0) == os.getpid(), os.getsid(0) == os.getpid(), os.listdir("/proc/self/task")[1:])
    print(open("/proc/self/oom_score_adj").read(), os.stat("/proc/self/mem").st_uid == os.getuid())
    """,
)
program("no children", "import os; os.wait()", 1)
program(
    "stack",
    """
    import inspect, sys, traceback
    def f():
        traceback.print_stack()
        print([frame.function for frame in inspect.stack()])
    f()
    print(sys._getframe().f_back, sys._getframe().f_code.co_filename, sys._getframe().f_code.co_flags)
    """,
)

# Errors

program("traceback", "def f(x):\n    return 1 / x\nprint('before')\nf(0)\n", 1)
program("cause", "try:\n    {}['k']\nexcept KeyError as e:\n    raise ValueError('v') from e\n", 1)
program("context", "try:\n    [][0]\nfinally:\n    int('x')\n", 1)
program("suggestion", "value = 1\nprint(valeu)\n", 1)
program("assertion", "assert 1 + 1 == 3, 'arithmetic'", 1)
program("own exception", "class Odd(BaseException):\n    def __str__(self): return 1\nraise Odd\n", 1)
program("error in the library", "import json\njson.loads('{')", 1)
program("missing module", "import no_such_module", 1)
program("relative import", "from . import sibling", 1)
program("syntax error", "print('never')\ndef f(:\n    pass\n", 1)
program("unclosed bracket", "x = [1,\n     2\n", 1)
program("indentation error", "if 1:\n        a = 1\n    b = 2\n", 1)
program("tab error", "if 1:\n        a = 1\n\tb = 2\n", 1)
program("error from the compiler", "x = 1\nreturn x\n", 1)
program("Markdown fence", "```python\nprint(1)\n```\n", 1)
program("syntax error in exec", "exec('1 +')", 1)
program("memory error", "bytearray(1 << 62)", 1)
program(
    "excepthook",
    """
    import sys, traceback
    sys.excepthook = lambda kind, error, trace: print(kind, traceback.format_tb(trace), sys.last_value)
    raise OSError(2, "gone")
    """,
    1,
)
program("failing excepthook", "import sys\nsys.excepthook = lambda *_: 1 / 0\nraise KeyError(1)", 1)
program("traceback limit", "import sys\nsys.tracebacklimit = 1\ndef f(): 1 / 0\nf()", 1)
program("caught traceback", "import traceback\ntry: 1 / 0\nexcept Exception: traceback.print_exc()")
program("endless recursion", "def f(): f()\nf()", 1)
program(
    "depth of recursion",
    """
    import sys
    def depth(n):
        try:
            return depth(n + 1)
        except RecursionError:
            return n
    print(sys.getrecursionlimit(), depth(0))
    sys.setrecursionlimit(50_000)
    print(depth(0))
    """,
)
program("low recursion limit", "import sys; sys.setrecursionlimit(5); print('set')")
program("syntax warning", "x = 1\nprint(x is 1)")
program(
    "warnings",
    """
    import warnings
    print(warnings.filters)
    for _ in range(2):
        warnings.warn("once")
    warnings.warn("old", DeprecationWarning)
    warnings.warn("from the caller", stacklevel=2)
    """,
)
program("coroutine never awaited", "async def f(): pass\nf()\nkept = f()")
program("logging", "import logging; logging.warning('w'); logging.getLogger('a').error('e', stack_info=True)")

# Ways to end

for ending, status in [
    ("sys.exit()", 0),
    ("sys.exit(3)", 3),
    ("sys.exit(256)", 0),
    ("sys.exit(-1)", 255),
    ("sys.exit(1 << 70)", 255),
    ("sys.exit(True)", 1),
    ("sys.exit('message')", 1),
    ("sys.exit((1, 2))", 1),
    ("sys.exit(0.0)", 1),
    ("exit(4)", 4),
    ("quit()", 0),
    ("raise SystemExit", 0),
    ("raise KeyboardInterrupt", 130),
    ("os._exit(5)", 5),
    ("os.abort()", 134),
    ("os.kill(os.getpid(), 2); time.sleep(9)", 130),
    ("os.kill(os.getpid(), 9)", 137),
    ("os.kill(os.getpid(), 15)", 143),
    ("os.killpg(0, 15)", 143),
    ("import ctypes; ctypes.string_at(0)", 139),
    ("os.execv(sys.executable, ['python', '-c', 'exit(6)'])", 6),
    ("sys.stdout.close()", 0),
    ("os.close(1)", 120),
    ("os.closerange(3, 1000)", 0),
    ("sys.stdout = sys.stderr = None; 1 / 0", 1),
    ("del sys.stdout", 0),
    ("sys.modules.clear()", 0),
    ("os._exit = sys.exit = os.write = None", 0),
    ("__builtins__.__dict__.clear()", 0),
]:
    program(
        ending, f"import os, sys, time\nprint('flushed', flush=True)\nprint('buffered')\n{ending}", status
    )
program(
    "alarm",
    "import signal\nsignal.signal(14, lambda *_: 1 / 0)\nsignal.setitimer(0, 0.05)\nsignal.pause()",
    1,
)
program("broken pipe", "import os; r, w = os.pipe(); os.close(r); os.write(w, b'x')", 1)
program(
    "atexit",
    """
    import atexit, sys
    atexit.register(print, "last")
    atexit.register(lambda: print(sys.last_type, "__file__" in globals()))
    atexit.register(print, "first")
    raise ValueError
    """,
    1,
)
program(
    "finalizers",
    """
    import weakref
    class Noisy:
        def __init__(self, name): self.name = name
        def __del__(self): print("deleted", self.name)
    first, second, cycle = Noisy("first"), Noisy("second"), Noisy("cycle")
    cycle.me = cycle
    weakref.finalize(first, print, "finalized")
    def generator():
        try:
            yield
        finally:
            print("generator closed")
    suspended = generator()
    next(suspended)
    """,
)
program(
    "finalizer after an error",
    "class Noisy:\n    def __del__(self): print('deleted')\ndef f():\n    local = Noisy()\n    1 / 0\nf()",
    1,
)
program("unclosed file", "out = open('out.txt', 'w'); out.write('kept')")
program("unclosed file and exit", "def f():\n    out = open('o', 'w'); out.write('kept'); exit(2)\nf()", 2)
program(
    "unclosed file in a module", "import log", files={"log.py": "out = open('o', 'w'); out.write('kept')"}
)
program("unclosed file, frozen", "import gc; out = open('o', 'w'); out.write('kept'); gc.freeze()")
program(
    "weak reference", "import os, weakref; s = {1}; os.ref = weakref.ref(s, lambda _, p=print: p('gone'))"
)
program("exit handlers run early", "import atexit; atexit._run_exitfuncs(); print('still here')")
program("exit handler in C", "from ctypes import *; c = CDLL(None); c.on_exit(c.abort, None)", 134)
program("unclosed file in sys", "import sys; sys.log = open('o', 'w'); sys.log.write('kept')")
program("unclosed file in os", "import os; os.log = open('o', 'w'); os.log.write('kept')")
program("redirected stdout", "import sys; print('one'); sys.stdout = open('o', 'w'); print('two')")
program("rewrapped stdout", "import io, sys; sys.stdout = io.TextIOWrapper(sys.stdout.buffer); print('kept')")
program("reopened stdout", "out = open(1, 'w'); out.write('kept')")
program("buffers of C", "import ctypes; ctypes.CDLL(None).printf(b'from C'); print('from Python')")
program("temporary file", "import tempfile; kept = tempfile.NamedTemporaryFile(dir='.'); print('made')")

# Input and output

TEXT = "3\r\none two\n\nnaïve ☃"
program("input", "print([input('prompt> ') for _ in range(4)])", stdin=TEXT)
program("end of input", "input(); input('more? ')", 1, stdin="one\n")
program("no input", "import sys; print(repr(sys.stdin.read())); input()", 1)
program("lines of stdin", "import sys; print(list(sys.stdin))", stdin=TEXT)
program(
    "bytes of stdin", "import sys; print(sys.stdin.buffer.readline(), sys.stdin.buffer.read())", stdin=TEXT
)
program("open(0)", "print(open(0).read().split())", stdin=TEXT)
program("size of stdin", "import os; print(os.read(0, os.fstat(0).st_size))", stdin=TEXT)
program("seek in stdin", "import sys; sys.stdin.read(); sys.stdin.seek(0); print(input())", stdin=TEXT)
program("/dev/stdin", "print(open('/dev/stdin').read(), file=open('/dev/stdout', 'w'))", stdin=TEXT)
program("fileinput", "import fileinput; print(list(fileinput.input()))", stdin=TEXT)
program("much input", "import sys; print(sum(map(int, sys.stdin)))", stdin="12345\n" * 100_000)
program("much output", "for n in range(30_000): print(n)")
program("order of output", "import os; print('a'); os.write(1, b'b'); os.system('echo c'); print('d')")
program("binary output", "import sys; sys.stdout.buffer.write(bytes(range(256)))")
program("surrogates", "import sys; print('\\ud800', file=sys.stderr); print('\\ud800')", 1)

# Source text

program("BOM", "\ufeffprint('é'); 1 / 0", 1)
program("CRLF", "x = '''a\r\nb'''\r\nprint(repr(x))\r\n1 / 0\r\n", 1)
program("coding line", "# coding: latin-1\nprint(ascii('é'))")
program("unknown coding", "# coding: martian\nprint(1)", 1)
program("shebang", "#!/bin/false\nimport os; print(os.listdir())")
program("names beyond ASCII", "größe = '☃'\nprint(größe, 1 / 0)", 1)
program("docstring", "'''About.'''\nx: int = 1\nprint(__doc__, __annotations__)")
program("future import", "from __future__ import annotations\nx: Missing = 1\nprint(__annotations__)")
program("long source", "x = 0\n" + "x += 1\n" * 20_000 + "print(x)")
program("own source", "print(open(__file__, 'rb').read())\r\n# é")
program("source removed", "import os; os.remove(__file__); 1 / 0", 1)
program(
    "getsource", "import inspect\nclass A:\n    def f(self): pass\nprint(*map(inspect.getsource, (A, A.f)))"
)

# Imports

program(
    "uploaded package",
    "import helper, pkg.inner; print(helper, pkg.inner.VALUE); helper.fail()",
    1,
    files={
        "helper.py": "def fail():\n    raise RuntimeError(__name__)\n",
        "pkg/__init__.py": "VALUE = 7",
        "pkg/inner.py": "from . import VALUE",
    },
)
program("importing itself", "print(__name__)\nimport main")
program("module written at run time", "open('late.py', 'w').write('print(1)'); import late")
program("bytecode", "import helper, os; print(os.listdir('__pycache__'))", files={"helper.py": ""})
program("broken module", "import broken", 1, files={"broken.py": "def"})
SHADOWED = "array ctypes enum fcntl gc json random re select signal socket struct threading traceback types"
program(
    "shadowed library",
    f"import {', '.join(SHADOWED.split())}, os\n1 / 0",
    1,
    files={f"{name}.py": "print('mine', __name__)" for name in [*SHADOWED.split(), "os"]},
)
program(
    "files that start-up must not import",
    "print('only this')",
    files={f"{name}.py": "print(__name__)" for name in ["sitecustomize", "usercustomize", "atexit", "io"]},
)

# Variables that the interpreter or libc reads as it starts

program("hash seed", "print(hash('a'), list(set('abcdefgh')))", env={"PYTHONHASHSEED": "7"})
program("PYTHONPATH", "import found", env={"PYTHONPATH": "lib"}, files={"lib/found.py": "print('found')"})
program("unbuffered", "import os; print('kept'); os._exit(0)", env={"PYTHONUNBUFFERED": "1"})
program("optimized", "assert False; print(__debug__)", env={"PYTHONOPTIMIZE": "1"})
program("encoding of streams", "print('é')", 1, env={"PYTHONIOENCODING": "ascii"})
program("time zone", "import time; print(time.tzname, time.ctime(0))", env={"TZ": "XYZ-9"})
program("temporary directory", "import tempfile; print(tempfile.gettempdir())", env={"TMPDIR": "/var/tmp"})
program("search path", "import os; print(os.get_exec_path())", env={"PATH": "/usr/bin:/bin:/nowhere"})
LOCALE = """
    import locale, os, sys
    print(sys.stdout.encoding, sys.stdout.errors, sys.flags.utf8_mode, locale.getpreferredencoding())
    print(locale.setlocale(locale.LC_CTYPE), os.environ.get("LC_CTYPE"))
"""
program("default locale", LOCALE)
program("LC_ALL", LOCALE, env={"LC_ALL": "C"})
program("LANG", LOCALE, env={"LANG": "C.UTF-8"})

# Threads and processes

program(
    "thread that outlives main",
    """
    import atexit, threading
    def late():
        threading.main_thread().join()
        print("after main")
    atexit.register(print, "atexit")
    threading.Thread(target=late).start()
    print(threading.current_thread().name, threading.active_count())
    exit(3)
    """,
    3,
)
program(
    "daemon thread", "import threading as t; t.Thread(target=t.Event().wait, daemon=True).start(); print(1)"
)
program("error in a thread", "import threading; threading.Thread(target=lambda: 1 / 0).start()")
program("main thread", "import os, threading; print(threading.main_thread().native_id == os.getpid())")
program(
    "deep recursion in a thread",
    """
    import sys, threading
    sys.setrecursionlimit(10**6)
    threading.stack_size(64 << 20)
    def depth(n): return n and 1 + depth(n - 1)
    threading.Thread(target=lambda: print(depth(50_000))).start()
    """,
)
program("fork", "import os\nprint('twice')\nif os.fork(): print(os.wait()[1])\nelse: print('child')")
program(
    "stopped and continued",
    """
    import os, signal, time
    main = os.getpid()
    if os.fork() == 0:
        while ") T " not in open(f"/proc/{main}/stat").read():
            time.sleep(0.01)
        os.kill(main, signal.SIGCONT)
        os._exit(0)
    os.kill(main, signal.SIGSTOP)
    print(os.wait()[1])
    exit(3)
    """,
    3,
)
for method in "fork", "spawn", "forkserver":
    program(
        f"multiprocessing by {method}",
        f"""
        import multiprocessing
        def work(n): return __name__, n * n
        if __name__ == "__main__":
            with multiprocessing.get_context("{method}").Pool(1) as pool:
                print(pool.map(work, range(3)), multiprocessing.current_process().name)
        """,
    )
program("process not joined", "import multiprocessing as m; m.Process(target=print, args=['child']).start()")
program(
    "futures",
    """
    from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
    def square(n): return n * n
    with ProcessPoolExecutor(2) as pool:
        print(list(pool.map(square, range(4))))
    ThreadPoolExecutor().submit(print, "never shut down")
    """,
)
program(
    "asyncio",
    """
    import asyncio
    async def main():
        child = await asyncio.create_subprocess_exec("cat")
        print(await asyncio.gather(child.wait(), asyncio.to_thread(abs, -1)))
        raise LookupError
    asyncio.run(main())
    """,
    1,
    stdin="inherited\n",
)
program(
    "subprocess",
    "import subprocess, sys; print(subprocess.run([sys.executable, '-c', 'exit(2)']).returncode)",
)

# Libraries that look at __main__

program(
    "unittest",
    """
    import time, unittest
    time.perf_counter = lambda: 0
    class Sums(unittest.TestCase):
        def test_right(self): self.assertEqual(1 + 1, 2)
        def test_wrong(self): self.assertEqual(1 + 1, 3)
    unittest.main(verbosity=2)
    """,
    1,
)
program("doctest", "def f():\n    '''\n    >>> f()\n    2\n    '''\nimport doctest\nprint(doctest.testmod())")
program("argparse", "import argparse; p = argparse.ArgumentParser(); p.add_argument('n'); p.parse_args()", 2)
program(
    "timeit", "import timeit\ndef f(): print(1)\ntimeit.timeit('f()', 'from __main__ import f', number=1)"
)
program(
    "pickled dataclass",
    """
    import dataclasses, pickle, typing
    @dataclasses.dataclass
    class Node:
        next: "typing.Optional[Node]" = None
    open("node.pickle", "wb").write(pickle.dumps(Node(Node())))
    print(pickle.load(open("node.pickle", "rb")), typing.get_type_hints(Node))
    """,
)
program("seeded random", "import random; random.seed(1); print(random.random())")
program(
    "tracing",
    """
    import sys
    sys.setprofile(lambda frame, event, _: print(event, frame.f_code.co_name))
    (lambda: abs(1))()
    sys.setprofile(None)  # docs/python.md says what one that stays would see
    """,
)
