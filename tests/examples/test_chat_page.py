"""The chat's page in headless Chromium, driven over the DevTools protocol."""

import base64
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

from chat_support import hear, join, serve
from example_support import need
from websockets.sync.client import connect

FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server --remote-debugging-port=0
"""
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Tab:
    def __init__(self, devtools):
        self.devtools, self.session, self.events = devtools, {}, []
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Runtime.enable")

    def call(self, method, **params):
        self.devtools.send(json.dumps({"id": 1, "method": method, "params": params} | self.session))
        while "id" not in (message := json.loads(self.devtools.recv(30))):
            self.events.append(message["method"])
        return message["result"]

    def open(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)
        while "Page.loadEventFired" not in self.events:
            self.events.append(json.loads(self.devtools.recv(30))["method"])

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, awaitPromise=True)
        assert "exceptionDetails" not in result
        return result["result"].get("value")

    def type_and_enter(self, text):
        self.call("Input.insertText", text=text)
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r")

    def wait_for(self, text):
        self.evaluate(f"""new Promise((done) => {{
            const check = () => $("log").textContent.includes({json.dumps(text)}) && done();
            new MutationObserver(check).observe($("log"), {{ childList: true }});
            check();
        }})""")


@contextmanager
def open_tab(profile):
    chromium = need(shutil.which("chromium"), "chromium is not on PATH")
    command = [chromium, *FLAGS.split(), ONLY_LOOPBACK, f"--user-data-dir={profile}"]
    if os.geteuid() == 0:  # It does not start as root otherwise.
        command.append("--no-sandbox")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as browser:
        try:
            url = next(found[0] for line in browser.stderr if (found := re.search(r"ws:\S+", line)))
            with connect(url, proxy=None, max_size=None) as devtools:
                yield Tab(devtools)
        finally:
            os.killpg(browser.pid, signal.SIGKILL)


def test_the_page_chats_and_shows_markup_as_text(tmp_path):
    markup = "<img src=x onerror='document.title=1'><script>document.title=2</script>"
    with open_tab(tmp_path / "profile") as tab, serve() as server:
        tab.open(f"http://127.0.0.1:{server.port}/")
        tab.evaluate("$('name').focus()")
        tab.type_and_enter("<i>ada</i>")
        tab.wait_for("<i>ada</i> joined")
        with join(server, "<u>bo", "lobby") as bo:
            hear(bo, "<u>bo joined")
            tab.type_and_enter("héllo & welcome")
            assert hear(bo, "héllo & welcome") == [("<i>ada</i>", "héllo & welcome")]
            bo.send(markup)
            tab.wait_for(markup)
        tab.wait_for("<u>bo left")
        assert server.finish(signal.SIGINT)[0] == 0
        tab.wait_for("Disconnected")
        picture = tab.call("Page.captureScreenshot")["data"]
        (tmp_path / "page.png").write_bytes(base64.b64decode(picture))
        assert tab.evaluate("$('log').querySelectorAll(':not(div, b)').length") == 0
        assert tab.evaluate("document.title") == "Chat"
        assert tab.evaluate("$('text').disabled")
        assert "Runtime.exceptionThrown" not in tab.events
