"""Sessions in the Python client."""

import asyncio
from datetime import datetime

import pytest

from harness import Toolq, free_port
from toolq import AsyncClient, Client, Unavailable

pytestmark = pytest.mark.plain

CONFIG = {"queues": [], "http": {"listen": "127.0.0.1:0"}, "policy": {"rules": {"*": "local"}}}


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    with Toolq(tmp_path_factory.mktemp("sessions")).serve(CONFIG) as worker:
        worker.wait_ready()
        yield worker.url


@pytest.fixture
def caller(url):
    with Client(url) as client:
        yield client


def was_open(client, session_id):
    return client.session(session_id).run("session_close").check().result["closed"]


def test_each_session_has_a_workspace_until_its_block_ends(caller):
    with caller.session() as first, caller.session() as second:
        first.run("shell", command="echo 1 > note").check()
        second.run("shell", command="echo 2 > note").check()
        assert first.using(timeout_seconds=60).run("shell", command="cat note").stdout == "1\n"
        assert [r.stdout for r in second.map("shell", [{"command": "cat note"}] * 2)] == ["2\n"] * 2
        assert caller.run("shell", command="cat note").error_kind == "exit"
    assert not was_open(caller, first.session_id)
    assert not was_open(caller, second.session_id)


def test_a_named_session_is_its_tenants_and_is_kept_without_a_block(caller):
    acme = caller.using(tenant="acme")
    acme.session("task").run("shell", command="echo hi > note").check()
    with caller.session("task") as other:
        assert other.run("shell", command="cat note").error_kind == "exit"
    with acme.session("task") as again:
        assert again.run("shell", command="cat note").stdout == "hi\n"
    assert not was_open(acme, "task")
    with pytest.raises(ValueError, match="empty"):
        caller.session("")


def test_it_is_closed_after_an_error_whatever_the_views_deadlines(caller):
    caller.session("late").run("shell", command="true").check()
    late = caller.using(expires_at=datetime(2000, 1, 1), wait_seconds=0)
    with pytest.raises(KeyError), late.session("late"):
        raise KeyError
    assert not was_open(caller, "late")


def test_a_failure_to_close_is_raised_unless_it_would_hide_another():
    with Client(f"http://127.0.0.1:{free_port()}") as client:
        with pytest.raises(Unavailable), client.session():
            pass
        with pytest.raises(KeyError), client.session():
            raise KeyError


def test_an_async_session_is_closed_when_its_task_is_cancelled(url, caller):
    async def work(client, written):
        async with client.session("async") as s:
            await s.run("shell", command="echo hi > note")
            written.set_result((await s.run("shell", command="cat note")).stdout)
            await asyncio.Event().wait()

    async def main():
        async with AsyncClient(url) as client:
            written = asyncio.get_running_loop().create_future()
            task = asyncio.create_task(work(client, written))
            assert await written == "hi\n"
            task.cancel()
            with pytest.raises(asyncio.CancelledError):
                await task

    asyncio.run(main())
    assert not was_open(caller, "async")
