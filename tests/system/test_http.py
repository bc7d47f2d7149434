def test_smoke(worker):
    w = worker({"queues": []}, http={"token": "s"})
    c = w.http("s")
    assert c.shell("echo hi").stdout == "hi\n"
    assert all(r.stdout == "hi\n" for r in c.results([c.send_shell("echo hi") for _ in range(200)]))
    assert w.http().shell("echo hi").kind == "forbidden"
def test_bench(worker, toolq):
    w = worker({"queues": []}, http={})
    d = toolq("bench", "--url", w.url, "-n", "100", "-j", "20")
    assert d.returncode == 0, d
