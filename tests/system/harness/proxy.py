"""A TCP proxy on loopback, for the network faults that a real server will not show."""

import contextlib
import socket
import struct
import threading

FORBIDDEN = b"HTTP/1.1 403 Forbidden\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Link:
    """One connection through the proxy."""

    def __init__(self, near, target, silent, triggers, forbidden):
        self.near = near
        self.far = socket.socket(socket.AF_UNIX if isinstance(target, str) else socket.AF_INET)
        self.silent = silent
        self.triggers = triggers
        self.forbidden = forbidden
        self.opening = b""  # the first bytes from the client
        self.drops_answers = False
        self.was_reset = False
        self.thread = threading.Thread(target=self.run, args=(target,), daemon=True)
        self.thread.start()

    def run(self, target):
        with self.near, self.far, contextlib.suppress(OSError):
            self.far.connect(target)
            back = threading.Thread(target=self.copy, args=(self.far, self.near), daemon=True)
            back.start()
            self.copy(self.near, self.far)
            back.join()

    def copy(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                if source is self.near:
                    self.opening = self.opening or data
                    if any(text in data for text in self.forbidden):
                        source.sendall(FORBIDDEN)
                        self.silent = True
                if self.triggers and self.triggers[0] in data:
                    self.triggers.pop(0)
                    self.drops_answers = True
                if not (self.silent or (self.drops_answers and sink is self.near)):
                    sink.sendall(data)
        # A silent link keeps even the server's hang-up from the client.
        if sink is self.near and (self.silent or self.was_reset):
            return
        with contextlib.suppress(OSError):
            sink.shutdown(socket.SHUT_WR)

    def reset(self):
        self.was_reset = True
        with contextlib.suppress(OSError):
            self.near.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.near.shutdown(socket.SHUT_RD)  # wakes the reader and sends nothing
        with contextlib.suppress(OSError):
            self.far.shutdown(socket.SHUT_RDWR)
        self.thread.join(1)


class Proxy:
    """Forwards `port`, or a Unix socket at `path`, to a target: (host, port), or the path of another."""

    def __init__(self, target, path=None):
        self.target = target
        self.links = []  # one for each connection ever accepted
        self.silent = False
        self.triggers = []
        self.lock = threading.Lock()
        self.forbidden = []
        if path:
            self.listener = socket.create_server(str(path), family=socket.AF_UNIX)
        else:
            self.listener = socket.create_server(("127.0.0.1", 0))
            self.port = self.listener.getsockname()[1]
        self.thread = threading.Thread(target=self.accept, daemon=True)
        self.thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.thread.join()
        self.listener.close()
        self.reset()

    def accept(self):
        with contextlib.suppress(OSError):
            while True:
                near, _ = self.listener.accept()
                if near.family == socket.AF_INET:
                    near.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                with self.lock:
                    self.links.append(Link(near, self.target, self.silent, self.triggers, self.forbidden))

    def silence(self):
        """Drops every byte, both ways, on open connections and new ones."""
        with self.lock:
            self.silent = True
            for link in self.links:
                link.silent = True

    def drop_answers(self):
        """On the open connections, the target still hears everything, and nothing comes back."""
        with self.lock:
            for link in self.links:
                link.drops_answers = True

    def drop_answers_after(self, text):
        """The same, on the next connection to carry those bytes."""
        self.triggers.append(text)

    def forbid(self, text):
        """Answers HTTP requests that carry those bytes with 403, and does not pass the bytes on."""
        self.forbidden.append(text)

    def restore(self):
        """Lets new connections work. Those that were silenced stay so, as after a firewall forgot them."""
        self.silent = False

    def reset(self):
        """Ends the open connections with a TCP reset."""
        with self.lock:
            for link in self.links:
                link.reset()
