"""A private Redis, and a caller that uses its streams."""

import redis

from .client import Client
from .conda import install_conda
from .process import PATIENCE, Process, free_port

CONDA_PACKAGES = {"redis": "redis-server=8.8.0", "valkey": "valkey-server=9.1.0"}


def from_conda(name):
    """The server program of one of CONDA_PACKAGES, which is installed if it is missing."""
    return install_conda(name, CONDA_PACKAGES[name]) / f"{name}-server"


class RedisServer:
    """As a context manager: a running server on loopback. `db` is a redis-py connection to it."""

    def __init__(self, directory, *arguments, program="redis-server"):
        directory.mkdir(parents=True, exist_ok=True)
        self.program = program
        self.directory = directory
        self.arguments = arguments
        self.process = None
        self.port = free_port()
        self.address = ("127.0.0.1", self.port)
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.db = redis.Redis(*self.address, socket_timeout=PATIENCE)

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.db.close()
        self.process.kill()

    def start(self):
        argv = [self.program, "--bind", "127.0.0.1", "--port", self.port, "--dir", self.directory]
        argv += ["--save", "86400 1"]  # a save point makes it save when it stops
        self.process = Process([*argv, *self.arguments], self.directory / "log")
        self.process.wait_until(lambda: "Ready to accept" in self.process.log, "Redis to start")

    def stop(self):
        """Saves the data, for the next start, and stops."""
        self.process.stop()
        self.db.connection_pool.disconnect()

    def kill(self):
        self.process.kill()
        self.db.connection_pool.disconnect()

    def restart(self, keep_data=True):
        self.stop()
        if not keep_data:
            (self.directory / "dump.rdb").unlink()
        self.start()

    def pause(self):
        """Leaves the connections open, and silent."""
        self.process.pause()

    def resume(self):
        self.process.resume()

    def queue(self, **settings):
        """This broker's entry for a config's `queues`."""
        return {"url": self.url} | settings

    def client(self, **names):
        return RedisClient(self.db, **names)


class RedisClient(Client):
    def __init__(
        self, db, requests="toolq:requests", replies="toolq:replies", dead="toolq:dead", group="toolq"
    ):
        super().__init__()
        self.db = db
        self.request_stream = requests
        self.reply_stream = replies
        self.dead_stream = dead
        self.group = group
        self.last_id = "0"

    def publish(self, requests):
        pipeline = self.db.pipeline(transaction=False)
        for payload, fields in requests:
            pipeline.xadd(self.request_stream, fields | {"envelope": payload})
        pipeline.execute()

    def collect(self, wait):
        replies = []
        for _, entries in self.db.xread({self.reply_stream: self.last_id}, block=int(wait * 1000) or None):
            self.last_id = entries[-1][0]
            firsts = [fields for _, fields in entries if b"result" in fields and b"repeat" not in fields]
            replies += [(fields[b"job_id"].decode(), fields[b"result"]) for fields in firsts]
        return replies

    def dead(self):
        """The dead letters, each a dict of field names to bytes."""
        entries = self.db.xrange(self.dead_stream)
        return [{name.decode(): value for name, value in fields.items()} for _, fields in entries]

    def pending(self):
        """The requests that workers have taken and not settled, as XPENDING describes them."""
        try:
            return self.db.xpending_range(self.request_stream, self.group, "-", "+", 1_000_000)
        except redis.ResponseError as error:
            if "NOGROUP" not in str(error):
                raise
            return []
