"""A Redis master and its replica, watched by a real sentinel."""

import contextlib
from urllib.parse import urlencode

import redis

from .certificates import make_certificates
from .process import PATIENCE, Process, free_port, wait_for
from .redis_broker import RedisClient

PASSWORD, SENTINEL_PASSWORD = "data-secret", "watch-secret"


class Node:
    """A server that speaks only TLS, and wants a client certificate and a password."""

    def __init__(self, directory, files, password, lines, *arguments):
        directory.mkdir()
        self.port = free_port()
        (directory / "conf").write_text(f"""
            bind 127.0.0.1
            port 0
            tls-port {self.port}
            tls-replication yes
            tls-ca-cert-file {files["ssl_ca_certs"]}
            tls-cert-file {files["ssl_certfile"]}
            tls-key-file {files["ssl_keyfile"]}
            dir {directory}
            requirepass {password}
            {lines}
        """)
        self.process = Process(["redis-server", directory / "conf", *arguments], directory / "log")
        self.db = redis.Redis(
            "127.0.0.1", self.port, password=password, socket_timeout=PATIENCE, ssl=True, **files
        )
        self.process.wait_until(self.answers, "Redis to start")

    def answers(self):
        with contextlib.suppress(redis.ConnectionError):
            return self.db.ping()

    def close(self):
        self.db.close()
        self.process.kill()


class Sentinel:
    """As a context manager: a broker with `master`, `replica` and `watcher`. `url` first lists a dead one."""

    def __init__(self, directory):
        self.directory = directory
        self.nodes = contextlib.ExitStack()
        made = make_certificates(directory)
        self.files = {
            "ssl_ca_certs": str(made / "ca.pem"),
            "ssl_certfile": str(made / "cert.pem"),
            "ssl_keyfile": str(made / "key.pem"),
        }

    def start(self, name, *settings):
        return self.nodes.enter_context(
            contextlib.closing(Node(self.directory / name, self.files, *settings))
        )

    def __enter__(self):
        common = f"masterauth {PASSWORD}\nrepl-diskless-sync-delay 0\n"
        self.master = self.start("master", PASSWORD, common)
        self.replica = self.start("replica", PASSWORD, f"{common}replicaof 127.0.0.1 {self.master.port}")
        wait_for(lambda: self.replica.db.info("replication")["master_link_status"] == "up")
        watch = f"""
            sentinel monitor main 127.0.0.1 {self.master.port} 1
            sentinel auth-pass main {PASSWORD}
            sentinel down-after-milliseconds main 600000
            sentinel failover-timeout main 5000
        """
        self.watcher = self.start("sentinel", SENTINEL_PASSWORD, watch, "--sentinel")
        wait_for(
            lambda: [r for r in self.watcher.db.sentinel_slaves("main") if r["master-link-status"] == "ok"]
        )
        query = urlencode(self.files | {"sentinel_password": SENTINEL_PASSWORD})
        hosts = f"127.0.0.1:{free_port()},127.0.0.1:{self.watcher.port}"
        self.url = f"rediss+sentinel://:{PASSWORD}@{hosts}/main/0?{query}"
        return self

    def __exit__(self, *_):
        self.nodes.close()

    def replicate(self):
        """Returns once the replica has all that the master has now."""
        offset = self.master.db.info("replication")["master_repl_offset"]
        wait_for(lambda: self.replica.db.info("replication")["slave_repl_offset"] >= offset)

    def kill_master(self):
        """The sentinel is quick to suspect it only from now on, so a busy machine causes no failover."""
        self.master.process.kill()
        self.watcher.db.sentinel_set("main", "down-after-milliseconds", 1000)
        self.wait_promotion()

    def demote_master(self):
        """Leaves it running, and accepting writes: the sentinel is not let to tell it."""
        self.master.db.execute_command("ACL", "SETUSER", "default", "-slaveof", "-replicaof")

        def begin():
            with contextlib.suppress(redis.ResponseError):  # the replica's last answer is too old
                return self.watcher.db.execute_command("SENTINEL", "FAILOVER", "main")

        wait_for(begin)
        self.wait_promotion()

    def wait_promotion(self):
        wait_for(lambda: self.watcher.db.sentinel_get_master_addr_by_name("main")[1] == self.replica.port, 90)
        self.master, self.replica = self.replica, self.master

    def queue(self, **settings):
        return {"url": self.url} | settings

    def client(self, **names):
        """It stays with the server that is the master now."""
        return RedisClient(self.master.db, **names)
