"""`toolq sweep`. test_image_build.py covers `--images`."""

import json

from harness import BUSYBOX_IMAGE

MANAGED = ("--label=toolq.managed=true", "--label=sweep-test", "--network=none")


def test_only_what_is_toolqs_old_and_not_running_goes(engine, toolq):
    def sweep(*options):
        rules = {"*": "docker", "app": {"name": "docker", "options": {"container_id": "sweep-app"}}}
        done = toolq("sweep", "--json", *options, config={"policy": {"rules": rules}}, engine=engine)
        assert done.returncode == 0, done.stdout
        return [each["container"] for each in json.loads(done.stdout)["containers"]]

    try:
        volumes = ("--volume=/scratch", "--volume=sweep-lasting:/workspace")
        left = engine.docker("create", *MANAGED, *volumes, BUSYBOX_IMAGE, "true")
        mounts = {each["Destination"]: each["Name"] for each in engine.inspect(left)["Mounts"]}
        kept = [
            engine.docker("run", "--detach", *MANAGED, BUSYBOX_IMAGE, "sleep", "100"),
            engine.docker("create", *MANAGED, "--name=sweep-app", BUSYBOX_IMAGE, "true"),
            engine.docker("create", "--label=sweep-test", BUSYBOX_IMAGE, "true"),
        ]
        assert left not in sweep()  # a live worker may be about to start it
        planned = sweep("--older-than=0", "--dry-run")
        assert left in planned and not set(kept) & set(planned)
        assert engine.inspect(left)
        assert left in sweep("--older-than=0")
        assert not engine.inspect(left) and all(map(engine.inspect, kept))
        assert set(mounts.values()) & engine.volumes() == {"sweep-lasting"}
    finally:
        engine.remove_all("sweep-test")
        engine.docker("volume", "rm", "--force", "sweep-lasting")


def test_it_fails_without_an_engine(toolq):
    done = toolq("sweep")
    assert done.returncode == 1 and "engine is unavailable" in done.stderr
