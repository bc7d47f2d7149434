"""A receiver of webhooks, on loopback."""

import base64
import contextlib
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

from standardwebhooks import Webhook

from .client import Result
from .process import wait_for


class Post(NamedTuple):
    path: str
    headers: dict
    result: Result
    status: int | None  # of the answer


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        receiver = self.server
        status = receiver.statuses.get(self.path, receiver.status)
        receiver.posts.append(Post(self.path, dict(self.headers), Result(body), status))
        if status is None:
            self.close_connection = True
            self.rfile.read()
            return
        self.send_response(status)
        self.send_header("Location", f"{receiver.url}/elsewhere")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class Receiver(ThreadingHTTPServer):
    """Answers with `status`, or with what `statuses` has for the path. With None it never answers."""

    request_queue_size = 128

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.secret = "whsec_" + base64.b64encode(os.urandom(32)).decode()
        self.status = 200
        self.statuses = {}
        self.posts = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def settings(self, **more):
        """A config's `webhooks`."""
        return {"allow": [self.url], "secret": self.secret} | more

    def tries(self, job_id):
        return [post for post in self.posts if post.result.metadata["job_id"] == job_id]

    def wait_tries(self, job_id, count=1):
        wait_for(lambda: len(self.tries(job_id)) >= count, what=f"{count} POSTs for {job_id}")
        return self.tries(job_id)

    def accepted(self, job_id):
        """Waits for a POST that was answered with 200, and checks its signature."""
        post = wait_for(lambda: [post for post in self.tries(job_id) if post.status == 200], what=job_id)[0]
        Webhook(self.secret).verify(post.result.raw, post.headers)
        return post
