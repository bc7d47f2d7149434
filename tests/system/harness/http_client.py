"""Calls over a worker's HTTP listener."""

import http.client
import selectors
import urllib.parse

from .client import Client, encode
from .process import PATIENCE


class HttpClient(Client):
    """Each call in flight has a connection, which later calls use again. `statuses` has each job's status."""

    def __init__(self, url, token=None):
        super().__init__()
        parts = urllib.parse.urlsplit(url)
        self.address = (parts.hostname, parts.port)
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.statuses = {}
        self.idle = []
        self.busy = selectors.DefaultSelector()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for connection in self.idle + [key.data[1] for key in self.busy.get_map().values()]:
            connection.close()
        self.busy.close()

    def connect(self):
        return http.client.HTTPConnection(*self.address, timeout=PATIENCE)

    def publish(self, requests):
        for payload, fields in requests:
            connection = self.idle.pop() if self.idle else self.connect()
            connection.request("POST", f"/run?{urllib.parse.urlencode(fields)}", payload, self.headers)
            self.busy.register(connection.sock, selectors.EVENT_READ, (fields["job_id"], connection))

    def collect(self, wait):
        replies = []
        for key, _ in self.busy.select(wait):
            job_id, connection = self.busy.unregister(key.fileobj).data
            self.idle.append(connection)
            response = connection.getresponse()
            self.statuses[job_id] = response.status
            replies.append((job_id, response.read()))
        return replies

    def hang_up(self, job_id):
        """Closes the connection of a call in flight."""
        (key,) = (key for key in self.busy.get_map().values() if key.data[0] == job_id)
        self.busy.unregister(key.fileobj).data[1].close()

    def request(self, method, path, body=None, headers=None):
        """Any request, on a connection of its own. Returns the response, with its `body` read."""
        connection = self.connect()
        try:
            body = encode(body) if isinstance(body, dict) else body
            connection.request(method, path, body, self.headers | (headers or {}))
            response = connection.getresponse()
            response.body = response.read()
            return response
        finally:
            connection.close()
