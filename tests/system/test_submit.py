"""toolq submit."""

import contextlib
import json
import os
import pty
import re
import signal
import subprocess
from pathlib import Path

import pytest

from harness import PYTHON_IMAGE, shell, wait_for
from harness.product import check_sanitizers
from jobs import local, until

LOCAL = {"policy": {"rules": {"*": "local"}}}
MIB = 1 << 20


def ping(number, **fields):
    return {"tool": "ping", "arguments": {"n": number}, **fields}


def jsonl(envelopes):
    return "".join((e if isinstance(e, str) else json.dumps(e)) + "\n" for e in envelopes)


def parse(text):
    return [json.loads(line) for line in text.splitlines()]


def each(results, name):
    return [result["metadata"].get(name) for result in results]


def newlines(path):
    return path.read_bytes().count(b"\n") if path.exists() else 0


def peak_memory(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024


class Batch:
    """An input, an output, and the command that joins them."""

    def __init__(self, toolq, directory, cleanup):
        self.toolq, self.directory, self.cleanup = toolq, directory, cleanup
        self.config = LOCAL
        self.input = directory / "in.jsonl"
        self.output = directory / "out.jsonl"
        self.pending = directory / "out.jsonl.pending"
        self.marks = directory / "marks"
        self.log = directory / "toolq-submit.log"
        self.files = (self.input, "-o", self.output)

    def write(self, envelopes):
        self.input.write_text(jsonl(envelopes))

    def marked(self, name, held=False, **fields):
        """A call that notes each of its runs. If held, it then waits for release()."""
        wait = f"{until(self.directory / 'go')}; " if held else ""
        return shell(f"echo {name} >>{self.marks}; {wait}printf {name}", **fields)

    def release(self):
        (self.directory / "go").touch()

    def runs(self):
        return sorted(self.marks.read_text().split()) if self.marks.exists() else []

    def run(self, *options):
        return self.toolq("submit", *self.files, *options, config=self.config)

    def start(self, *arguments, prefix=(), **streams):
        # The sanitizer's quarantine would count as the program's memory.
        env = self.toolq.environment({"ASAN_OPTIONS": "quarantine_size_mb=1"}, None)
        with self.log.open("w") as log:
            process = subprocess.Popen(
                [*prefix, *self.toolq.argv(["submit", *arguments], self.config)],
                env=env,
                start_new_session=True,
                **{"stderr": log, "stdin": subprocess.DEVNULL} | streams,
            )
        self.cleanup.callback(lambda: check_sanitizers(self.log.read_text()))
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def wait_log(self, text):
        wait_for(lambda: text in self.log.read_text())

    def results(self):
        return parse(self.output.read_text())

    def printed(self):
        return [result["result"]["stdout"] for result in self.results()]


@pytest.fixture
def batch(toolq, tmp_path):
    with contextlib.ExitStack() as cleanup:
        made = Batch(toolq, tmp_path, cleanup)
        yield made
        made.release()


@pytest.fixture
def queued(batch, broker):
    batch.config = {"queues": [broker.queue()]}
    return batch


def check_ids_and_payloads(batch):
    payload = r'{"big": 1152921504606846977, "f": 1.0, "s": "a\u0000\ud800", "nan": NaN}'
    batch.write(
        [
            ping(1, job_id="same"),
            ping(2, job_id="same", reply_to="toolq:replies:elsewhere"),
            ping(3, job_id=7, reply_to="forbidden"),
            f'{{"tool": "ping", "arguments": {payload}}}',
            *map(ping, range(5, 2001)),
        ]
    )
    done = batch.run()
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert re.fullmatch(r"2000 results in .*: 2000 succeeded, 0 failed\n", done.stderr)
    results = batch.results()
    assert each(results, "input_line") == list(range(1, 2001))
    assert [r["result"].get("n", 4) for r in results] == list(range(1, 2001))
    assert each(results, "job_id")[:3] == ["same", "same", "7"]
    assert len(set(each(results, "job_id"))) == 1999
    assert payload in batch.output.read_text()
    assert not batch.pending.exists()


def test_in_this_process(batch):
    check_ids_and_payloads(batch)


@pytest.mark.every_broker
def test_through_a_queue(queued, worker):
    worker(LOCAL)
    check_ids_and_payloads(queued)


def test_in_containers_from_standard_input(toolq, engine):
    config = {"policy": {"rules": {"*": "docker"}, "defaults": {"image": PYTHON_IMAGE}}}
    done = toolq("submit", "-", config=config, engine=engine, stdin=jsonl([shell("id -u")] * 3))
    assert [r["result"]["stdout"] for r in parse(done.stdout)] == ["1000\n"] * 3


def test_a_pretty_printed_result_is_one_line(batch):
    result = json.dumps({"result": {"a": ["x\ny"]}, "metadata": {"input_line": 9}}, indent=2)
    reply = batch.directory / "reply"
    reply.write_text(f"__PARROT_TOOL_RESULT_BEGIN__\n{result}\n__PARROT_TOOL_RESULT_END__\n", newline="\r\n")
    options = {"worker_command": ["cat", str(reply)]}
    batch.config = {"policy": {"rules": {"*": {"name": "local", "options": options}}}}
    batch.write([{"tool": "mine"}])
    assert batch.run().returncode == 0
    [only] = batch.results()
    assert only["result"] == {"a": ["x\ny"]}
    assert (only["metadata"]["input_line"], only["metadata"]["tool_metadata"]) == (1, {"input_line": 9})


def test_the_first_reply_wins_and_nonsense_is_an_error(batch, redis):
    batch.config = {"queues": [redis.queue()]}
    batch.write([ping(1), ping(2)])
    process = batch.start(*batch.files)
    wait_for(lambda: redis.db.xlen("toolq:requests") == 2)
    first, second = (fields for _, fields in redis.db.xrange("toolq:requests"))
    answers = [json.dumps({"success": True, "result": n, "metadata": {"job_id": "x"}}) for n in (1, 2)]
    for request, result in [(second, answers[0]), (second, answers[1]), (first, "[1")]:
        redis.db.xadd(request[b"reply_to"], {"job_id": request[b"job_id"], "result": result})
    assert process.wait(30) == 1
    assert [r["result"] for r in batch.results()] == [None, 1]
    assert each(batch.results(), "error_kind") == ["no_result", None]


def test_bad_lines_get_results_and_a_summary(batch):
    batch.config = LOCAL | {"max_envelope_bytes": 4096}
    batch.write(["[1]", "", '{"tool": ', {"job_id": "mine"}, ping("x" * 200_000), shell("exit 3"), ping(7)])
    done = batch.run()
    results = batch.results()
    assert done.returncode == 1
    assert each(results, "error_kind") == [*["bad_envelope"] * 3, "too_large", "exit", None]
    assert each(results, "input_line") == [1, 3, 4, 5, 6, 7]
    assert [re.findall(r"line (\d+)", r["error"]) for r in results[:4]] == [["1"], ["3"], ["4"], ["5"]]
    assert results[2]["metadata"]["job_id"] == "mine"
    assert re.search(r"1 succeeded, 5 failed\n +3  bad_envelope\n +1  exit\n +1  too_large\n$", done.stderr)

    again = batch.run("--resume", "--json")
    summary = json.loads(again.stderr)
    assert (again.returncode, batch.results()) == (1, results)
    assert (summary["complete"], summary["results"], summary["kept"]) == (True, 6, 6)
    assert summary["error_kinds"] == {"bad_envelope": 3, "exit": 1, "too_large": 1}


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "\n \n" + text.replace("\n", "\n\r\n\t\n"),
        str.rstrip,
    ],
    ids=["bom-crlf", "blank-lines", "no-last-newline"],
)
def test_files_as_people_save_them(toolq, change):
    at_the_limit = json.dumps(ping("x" * (4096 - len(json.dumps(ping(""))))))

    def outcome(text):
        done = toolq("submit", "-", config=LOCAL | {"max_envelope_bytes": 4096}, stdin=text)
        assert done.returncode == 0, done.stderr
        return [(r["result"], r["metadata"]["input_hash"]) for r in parse(done.stdout)]

    clean = jsonl([at_the_limit, ping(2), ping(3)])
    assert outcome(change(clean)) == outcome(clean) != []


@pytest.mark.parametrize(
    ("content", "message"),
    [
        *[(jsonl([ping(1)] * 3).encode(code), "UTF-16") for code in ("utf-16", "utf-16-le", "utf-16-be")],
        *[(json.dumps([ping(1)] * 3, indent=indent).encode(), "JSON array") for indent in (None, 2)],
        (json.dumps(ping(1), indent=2).encode(), "several lines"),
    ],
    ids=range(6),
)
def test_another_format_gets_one_message(batch, content, message):
    batch.input.write_bytes(content)
    done = batch.run()
    assert (done.returncode, batch.results(), done.stderr.count("\n")) == (2, [], 1)
    assert message in done.stderr


def test_an_empty_batch_succeeds(batch):
    batch.write([])
    assert (batch.run().returncode, batch.results()) == (0, [])


def test_calls_in_flight_are_bounded_and_silence_is_reported(batch, redis):
    batch.config = {"queues": [redis.queue()]}
    batch.write(map(ping, range(50)))
    process = batch.start(*batch.files, "-j", 7)
    batch.wait_log("no worker seems to be serving")
    assert redis.db.xlen("toolq:requests") == 7
    process.send_signal(signal.SIGINT)
    assert process.wait(20) == 130
    assert "not answered: 7" in batch.log.read_text()


@pytest.mark.plain
def test_bytes_in_flight_are_bounded(batch, redis):
    batch.config = {"queues": [redis.queue()]}
    batch.write([ping("x" * 8 * MIB)] * 6)
    batch.start(*batch.files)
    batch.wait_log("no worker seems to be serving")
    assert redis.db.xlen("toolq:requests") == 4


def test_a_slow_line_stalls_nothing_and_memory_stays_flat(queued, worker):
    worker(LOCAL)
    count = 10_000
    queued.write([queued.marked("slow", held=True), *(ping([n, "x" * 10_000]) for n in range(count))])
    process = queued.start(*queued.files, "-j", 32)
    wait_for(lambda: queued.pending.exists() and queued.pending.stat().st_size > count * 10_000, 120)
    assert peak_memory(process) < 64 * MIB
    assert newlines(queued.output) == 0
    queued.release()
    assert process.wait(60) == 0
    assert [r["result"]["n"][0] for r in queued.results()[1:]] == list(range(count))


@pytest.mark.plain
def test_a_long_line_is_not_held(batch):
    batch.config = LOCAL | {"max_envelope_bytes": MIB}
    process = batch.start("-", "-o", batch.output, stdin=subprocess.PIPE)
    for _ in range(128):
        process.stdin.write(b"x" * MIB)
    assert peak_memory(process) < 64 * MIB
    process.communicate(jsonl(["", ping(2)]).encode(), 30)
    assert each(batch.results(), "error_kind") == ["too_large", None]


def test_timeouts_fire_while_both_pipes_are_stuck(batch):
    batch.config = local(at_once=1)
    process = batch.start("-", stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    lines = [shell("yes | head -c 500000"), shell("sleep 100", timeout_seconds=0.5), batch.marked("next")]
    process.stdin.write(jsonl(lines).encode() + b'{"tool":')
    process.stdin.flush()
    wait_for(batch.runs)
    results = parse(process.communicate(b'"ping"}', 30)[0])
    assert each(results, "error_kind") == [None, "timeout", None, None]
    assert results[0]["result"]["stdout"] == "y\n" * 250_000


def test_a_closed_pipe_or_full_disk_ends_it(batch, toolq):
    batch.write(map(ping, range(2000)))
    process = batch.start(batch.input, stdout=subprocess.PIPE)
    process.stdout.close()
    assert process.wait(30) == 1
    assert "cannot write standard output: Broken pipe" in batch.log.read_text()

    done = toolq("submit", batch.input, "-o", "/dev/full", config=LOCAL)
    assert done.returncode == 1 and "No space left" in done.stderr


def test_resume_after_the_output_ran_out_of_room(batch):
    batch.write(map(ping, range(12000)))
    # 2 MB, which leaves room for the copy of the guest that `local` runs.
    limited = ["sh", "-c", 'trap "" XFSZ; ulimit -f 4000; exec "$@"', "sh"]
    assert batch.start(*batch.files, prefix=limited).wait(30) == 1
    assert "File too large" in batch.log.read_text()
    done = batch.run("--resume", "--json")
    assert done.returncode == 0 and json.loads(done.stderr)["kept"] > 0
    assert [r["result"]["n"] for r in batch.results()] == list(range(12000))


def test_progress_on_a_terminal(batch):
    batch.write([ping(1), "", "bad", ping(3), batch.marked("a", held=True)])
    ours, theirs = pty.openpty()
    process = batch.start(*batch.files, stderr=theirs)
    os.close(theirs)
    seen = b""
    with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
        while chunk := terminal.read(4096):
            seen += chunk
            if re.search(rb"\[#{18}\.{6}\] 75%  3/4  [\d.]+/s  \d+:\d\d left  1 failed", seen):
                batch.release()
    assert process.wait(30) == 1
    assert b"\r\x1b[K4 results in" in seen


def test_ctrl_c_waits_for_calls_in_flight(batch):
    batch.write(batch.marked(name, held=True) for name in "abcd")
    process = batch.start(*batch.files, "-j2")
    wait_for(lambda: batch.runs() == ["a", "b"])
    os.killpg(process.pid, signal.SIGINT)
    batch.wait_log("waiting up to")
    batch.release()
    assert process.wait(30) == 130
    assert "--resume" in batch.log.read_text()
    assert batch.printed() == ["a", "b"]
    assert batch.run("--resume").returncode == 0
    assert batch.printed() == batch.runs() == list("abcd")


def test_nohup_is_honoured(batch):
    batch.write(batch.marked(name, held=True) for name in "ab")
    process = batch.start(*batch.files, "-j1", prefix=["nohup"], stdout=subprocess.DEVNULL)
    wait_for(batch.runs)
    process.send_signal(signal.SIGHUP)
    batch.release()
    assert process.wait(30) == 0


@pytest.mark.parametrize("how", ["ctrl-c twice", "kill -9"])
def test_resume_keeps_what_finished_out_of_order(batch, how):
    batch.write([batch.marked("a"), "", batch.marked("b", held=True), batch.marked("c"), batch.marked("d")])
    for attempt in (1, 2):
        process = batch.start(*batch.files, "--resume", "-j2")
        wait_for(lambda n=attempt: batch.runs().count("b") == n and newlines(batch.output) == 1)
        wait_for(batch.pending.exists)
        wait_for(lambda: all(f'"stdout":"{name}"' in batch.pending.read_text() for name in "cd"))
        if how == "kill -9":
            process.kill()
        else:
            process.send_signal(signal.SIGINT)
            batch.wait_log("waiting up to")
            process.send_signal(signal.SIGINT)
        assert process.wait(20) in (130, -9)
        for path in (batch.output, batch.pending):
            with path.open("a") as file:
                file.write('{"success":true,"sta')
    batch.release()
    assert batch.run("--resume").returncode == 0
    assert (batch.printed(), batch.runs()) == (list("abcd"), list("abbbcd"))
    assert not batch.pending.exists()


def test_resume_reads_a_spill_whose_start_was_released(batch):
    batch.write(batch.marked(name) for name in "abc")
    batch.run()
    lines = batch.output.read_bytes().splitlines(keepends=True)
    batch.output.write_bytes(lines[0])
    with batch.pending.open("wb") as pending:
        pending.seek(9 * MIB + 123)
        pending.write(lines[2] + lines[0])
    assert batch.run("--resume").returncode == 0
    assert (batch.printed(), batch.runs()) == (list("abc"), list("abbc"))


def test_resume_runs_what_is_retryable_and_survives_a_kill(batch):
    failing = shell(f"echo c >>{batch.marks}; printf c; exit 1")
    batch.write([ping(0), batch.marked("b", held=True, executor="x"), failing, *map(ping, range(5000))])

    def policy(executor):
        rule = {"name": "local", "allow_executors": ["x"]}
        return {"policy": {"rules": {"*": rule}, "executors": {"x": {"name": executor}}}}

    batch.config = policy("docker")
    assert batch.run().returncode == 1
    before = batch.results()
    assert each(before, "retryable")[:3] == [None, True, False]

    batch.config = policy("local")
    process = batch.start(*batch.files, "--resume")
    wait_for(lambda: "b" in batch.runs())
    process.kill()
    process.wait()
    batch.release()
    assert json.loads(batch.run("--resume", "--json").stderr)["error_kinds"] == {"exit": 1}
    after = batch.results()
    assert after.pop(1)["result"]["stdout"] == "b"
    assert after == [before[0], *before[2:]]
    assert batch.runs() == list("bbc")


@pytest.mark.parametrize("numbers", [[1, 9, 3], [1, 2], [2, 1, 3], []], ids=str)
@pytest.mark.parametrize("spilled", [False, True])
def test_resume_refuses_another_input(batch, numbers, spilled):
    batch.write(map(ping, [1, 2, 3]))
    batch.run()
    holder = batch.output.rename(batch.pending) if spilled else batch.output
    before = holder.read_bytes()
    batch.write(map(ping, numbers))
    done = batch.run("--resume")
    assert done.returncode == 2 and "does not belong to" in done.stderr
    assert holder.read_bytes() == before


@pytest.mark.parametrize("text", ["notes", "notes\n", '{"success":true}'])
@pytest.mark.parametrize("options", [[], ["--resume"]], ids=str)
def test_a_foreign_file_is_left_alone(batch, text, options):
    batch.write([ping(1)])
    for path in (batch.output, batch.pending):
        path.write_text(text)
        assert batch.run(*options).returncode == 2
        assert path.read_text() == text
        path.unlink()


def test_the_input_is_never_the_output(batch):
    batch.write([ping(1)])
    batch.output.symlink_to(batch.input)
    assert "is the input too" in batch.run("--resume").stderr
    with batch.input.open("a") as same:
        assert batch.start(batch.input, stdout=same).wait(30) == 2
    assert batch.input.read_text() == jsonl([ping(1)])


def test_two_runs_cannot_share_an_output(batch):
    batch.write([batch.marked("a", held=True)])
    batch.start(*batch.files)
    wait_for(batch.runs)
    assert "another `toolq submit`" in batch.run("--resume").stderr


def test_misuse(batch, toolq):
    batch.write([ping(1)])
    for arguments, message in [
        ([], "give one file"),
        ([batch.directory / "missing"], "No such file"),
        ([batch.directory], "is a directory"),
        ([batch.input, "--resume"], "named with -o"),
        (["-", "--resume", "-o", batch.output], "reads the input twice"),
        ([batch.input, "-j0"], "needs a number"),
    ]:
        done = toolq("submit", *arguments, config=LOCAL)
        assert done.returncode == 2 and message in done.stderr


def test_resuming_after_the_size_limit_was_raised(batch):
    batch.write([ping("x" * 5000), ping(2)])
    batch.config = LOCAL | {"max_envelope_bytes": 4096}
    batch.run()
    batch.config = LOCAL
    assert batch.run("--resume").returncode == 1
    assert each(batch.results(), "error_kind") == ["too_large", None]
