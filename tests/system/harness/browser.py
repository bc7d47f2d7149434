"""Headless Chromium, driven by the DevTools protocol over a pair of pipes."""

import base64
import itertools
import json
import os
import select
import shutil
import subprocess

from .process import PATIENCE, wait_for

FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-dev-shm-usage",
    "--no-proxy-server",
    "--remote-debugging-pipe",
]
NO_NAMES = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Browser:
    """One tab, which reaches only 127.0.0.1. `events` has what Chromium said unasked."""

    def __init__(self, directory):
        chromium = shutil.which("chromium")
        assert chromium, "chromium is not on PATH: run scripts/test"
        flags = [*FLAGS, NO_NAMES, f"--user-data-dir={directory / 'chromium'}"]
        if os.geteuid() == 0:
            flags.append("--no-sandbox")
        with open(directory / "chromium.log", "wb") as log:
            # It reads descriptor 3 and writes 4, and ends when they close.
            self.popen = subprocess.Popen(
                ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >&2', "sh", chromium, *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        self.numbers = itertools.count(1)
        self.unread = b""
        self.events = []
        self.tab = {}

    def __enter__(self):
        target = self.ask("Target.createTarget", url="about:blank")
        self.tab = self.ask("Target.attachToTarget", **target, flatten=True)
        self.ask("Log.enable")
        self.ask("Runtime.enable")
        return self

    def __exit__(self, *_):
        try:
            self.popen.communicate(timeout=PATIENCE)
        except subprocess.TimeoutExpired:
            self.popen.kill()
            self.popen.wait()

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.popen.stdout], [], [], 3 * PATIENCE)[0], "Chromium is silent"
            piece = self.popen.stdout.read(1 << 16)
            assert piece, "Chromium has ended: see chromium.log"
            self.unread += piece
        message, self.unread = self.unread.split(b"\0", 1)
        return json.loads(message)

    def ask(self, method, **params):
        number = next(self.numbers)
        request = {"id": number, "method": method, "params": params} | self.tab
        self.popen.stdin.write(json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != number:
            self.events.append(message)
        assert "result" in message, message
        return message["result"]

    def evaluate(self, script):
        answer = self.ask("Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def open(self, url):
        self.ask("Page.navigate", url=url)

    def text(self, selector):
        """What a reader sees of the first element that matches."""
        found = f"document.querySelector({json.dumps(selector)})"
        return self.evaluate(f"{found}?.checkVisibility() ? {found}.innerText : ''")

    def wait_text(self, selector, part):
        wait_for(lambda: part in self.text(selector), what=f"{part!r} in {selector}")

    def complaints(self):
        """Exceptions that scripts did not catch, and what the content security policy blocked."""
        return [
            event
            for event in self.events
            if event["method"] == "Runtime.exceptionThrown"
            or event["params"].get("entry", {}).get("source") == "security"
        ]

    def screenshot(self):
        """A PNG."""
        return base64.b64decode(self.ask("Page.captureScreenshot")["data"])
