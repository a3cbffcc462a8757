"""The chat's page in headless Chromium, driven over the DevTools protocol."""

import base64
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
from contextlib import contextmanager

import pytest
from chat_support import hear, join, serve, url
from example_support import need
from websockets.sync.client import connect

FLAGS = """
    --headless --disable-gpu --disable-quic --no-first-run --disable-background-networking
    --disable-component-update --disable-sync --no-proxy-server --remote-debugging-port=0
"""
ONLY_LOOPBACK = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"


class Tab:
    def __init__(self, devtools):
        self.devtools, self.session, self.events, self.ids = devtools, {}, [], itertools.count()
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        self.call("Page.enable")
        self.call("Runtime.enable")

    def call(self, method, **params):
        request = {"id": next(self.ids), "method": method, "params": params}
        self.devtools.send(json.dumps(request | self.session))
        while (message := json.loads(self.devtools.recv(30))).get("id") != request["id"]:
            self.events.append(message.get("method"))
        return message["result"]

    def open(self, url):
        self.events.clear()
        self.call("Page.navigate", url=url)
        while "Page.loadEventFired" not in self.events:
            self.events.append(json.loads(self.devtools.recv(30)).get("method"))

    def evaluate(self, expression):
        result = self.call("Runtime.evaluate", expression=expression, awaitPromise=True)
        assert "exceptionDetails" not in result
        return result["result"].get("value")

    def type_and_enter(self, text):
        self.call("Input.insertText", text=text)
        self.call("Input.dispatchKeyEvent", type="keyDown", key="Enter", text="\r")

    def until(self, condition):
        self.evaluate(f"""new Promise((done) => {{
            const check = () => ({condition}) ? done() : setTimeout(check, 5);
            check();
        }})""")

    def wait_for(self, text, where="log"):
        self.until(f"$('{where}').textContent.includes({json.dumps(text)})")

    def fill(self, field, text):
        self.evaluate(f"$('{field}').focus(); $('{field}').select()")
        self.call("Input.insertText", text=text)

    def click(self, selector, times=1):
        box = f"document.querySelector('{selector}').getBoundingClientRect()"
        x, y = self.evaluate(f"{box}.x + 5"), self.evaluate(f"{box}.y + 5")
        for count in range(1, times + 1):
            for kind in ("mousePressed", "mouseReleased"):
                self.call(
                    "Input.dispatchMouseEvent", type=kind, x=x, y=y, button="left", clickCount=count
                )

    def enter(self, server, room, name="ada"):
        self.open(f"http://127.0.0.1:{server.port}/")
        self.fill("room", room)
        self.fill("name", name)
        self.click("#join button")
        self.wait_for("joined")

    def in_sight(self, selector):
        return self.evaluate(f"""{{
            const it = document.querySelector('{selector}'), box = it.getBoundingClientRect();
            it.contains(document.elementFromPoint(box.x + 5, box.y + box.height / 2));
        }}""")

    def left_to_right(self, characters):
        """These characters of the log's last row, in the order in which they are drawn."""
        return self.evaluate(f"""{{
            const texts = document.createTreeWalker($("log").lastChild, NodeFilter.SHOW_TEXT);
            const range = new Range(), found = [];
            for (let node; node = texts.nextNode();) for (let i = 0; i < node.length; i++) {{
                range.setStart(node, i), range.setEnd(node, i + 1);
                if ({json.dumps(characters)}.includes(node.data[i]))
                    found.push([range.getBoundingClientRect().x, node.data[i]]);
            }}
            found.sort((a, b) => a[0] - b[0]).map((each) => each[1]).join("");
        }}""")

    def save_picture(self, path):
        path.write_bytes(base64.b64decode(self.call("Page.captureScreenshot")["data"]))


@contextmanager
def open_tab(profile):
    chromium = need(shutil.which("chromium"), "chromium is not on PATH")
    command = [chromium, *FLAGS.split(), ONLY_LOOPBACK, f"--user-data-dir={profile}"]
    if os.geteuid() == 0:  # It does not start as root otherwise.
        command.append("--no-sandbox")
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, process_group=0) as browser:
        try:
            link = next(
                found[0] for line in browser.stderr if (found := re.search(r"ws:\S+", line))
            )
            with connect(link, proxy=None, max_size=None) as devtools:
                yield Tab(devtools)
        finally:
            os.killpg(browser.pid, signal.SIGKILL)


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    with open_tab(tmp_path_factory.mktemp("profile")) as tab:
        yield tab


@pytest.fixture
def tab(browser, tmp_path):
    yield browser
    browser.save_picture(tmp_path / "page.png")
    assert "Runtime.exceptionThrown" not in browser.events


@pytest.fixture(scope="module")
def server():
    with serve() as server:
        yield server


def test_the_page_chats_and_shows_markup_as_text(tab, server):
    markup = "<img src=x onerror='document.title=1'><script>document.title=2</script>"
    tab.enter(server, "<s>room", "<i>ada</i>")
    tab.wait_for("<i>ada</i> joined")
    with join(server, "<u>bo", "<s>room") as bo:
        hear(bo, "<u>bo joined")
        tab.type_and_enter("héllo & welcome")
        assert hear(bo, "héllo & welcome") == [("<i>ada</i>", "héllo & welcome")]
        bo.send(markup)
        tab.wait_for(markup)
    tab.wait_for("<u>bo left")
    assert tab.evaluate("document.querySelectorAll('img, i, u, s').length") == 0
    assert tab.evaluate("document.title") == "Chat"
    assert tab.evaluate("$('unsent').children.length") == 0


def test_text_that_is_too_long_is_refused_aloud_and_kept(tab, server):
    tab.enter(server, "long")
    for field, length, limit in [("text", 4001, "4000"), ("name", 41, "40"), ("room", 41, "40")]:
        tab.fill(field, "")
        tab.type_and_enter("x" * length)
        tab.wait_for(f"{length} characters, and the limit is {limit}", "problem")
        assert tab.in_sight("#problem")
        assert tab.evaluate(f"$('{field}').value") == "x" * length
    longest = "🙂" * 4000  # The page counts as the server does, in code points.
    tab.fill("text", longest)
    tab.type_and_enter("")
    tab.wait_for(longest)
    assert tab.evaluate("$('problem').textContent") == ""
    assert "xxx" not in tab.evaluate("$('log').textContent")


def test_right_to_left_text_and_runs_of_spaces_show_as_typed(tab, server):
    alef, bet = "\u05d0", "\u05d1"
    tab.enter(server, "hebrew")
    with join(server, f"{alef}!", "hebrew") as dana:
        tab.wait_for("! joined")
        assert tab.left_to_right(f"{alef}!j") == f"!{alef}j"
        dana.send(f"1 {bet}?")
        tab.wait_for("?")
        assert tab.left_to_right(f"{alef}!1{bet}?") == f"!{alef}?{bet}1"
    tab.wait_for("left")
    with join(server, "x\u2069\u202e", "hebrew"):  # It ends an isolate, and reverses what follows.
        tab.wait_for("\u202e joined")
        assert tab.left_to_right("xjoined") == "xjoined"
        tab.type_and_enter("  a     b")
        tab.wait_for("a     b")
        assert "  a     b" in tab.evaluate("$('log').innerText")


def test_join_keeps_the_log_and_the_connection_and_the_page_names_the_room_you_are_in(tab, server):
    with join(server, "bo", "first") as bo:
        hear(bo, "bo joined")
        tab.enter(server, "first")
        tab.click("#join button", times=2)
        tab.fill("room", "second")
        assert tab.evaluate("$('state').textContent") == "You are ada in first"
        tab.click("#text")
        assert tab.evaluate("$('room').value") == "first"
        tab.type_and_enter("still here")
        assert hear(bo, "still here") == [(None, "ada joined"), ("ada", "still here")]
        tab.wait_for("still here")
    with join(server, "cy", "second") as cy:
        hear(cy, "cy joined")
        tab.fill("room", "second")
        tab.click("#join button", times=2)
        tab.wait_for("You are ada in second", "state")
        tab.click("#text")
        tab.type_and_enter("moved")
        assert hear(cy, "moved") == [(None, "ada joined"), ("ada", "moved")]
    assert "still here" in tab.evaluate("$('log').textContent")


def test_the_log_stays_where_you_read_and_follows_again_once_you_speak(tab, server):
    def chatter(word):
        for n in range(40):
            bo.send(f"{word} {n}")
        tab.wait_for(f"{word} 39")

    with join(server, "bo", "scroll") as bo:
        tab.enter(server, "scroll")
        chatter("early")
        tab.evaluate("$('log').children[10].scrollIntoView({ block: 'center' })")
        chatter("unread")
        assert tab.in_sight("#log > :nth-child(11)")
        tab.type_and_enter("mine")
        tab.wait_for("mine")
        chatter("late")
        assert tab.in_sight("#log > :last-child")


def test_names_are_trimmed_and_a_taken_one_is_refused(tab, server):
    with join(server, "bo", "names") as bo:
        hear(bo, "bo joined")
        tab.enter(server, " names ", " ada ")
        hear(bo, "ada joined")
        tab.fill("name", "   ")
        tab.type_and_enter("")
        tab.wait_for("Name is empty", "problem")
        tab.fill("name", "Bo ")
        tab.type_and_enter("")
        tab.wait_for("that name is taken", "state")
    tab.enter(server, "keys")
    with connect(url(server, "ada", "keys") + "&key=another", proxy=None) as twin:
        hear(twin, "that name is taken")


def test_a_server_that_hangs_and_dies_is_shown_and_costs_nothing_that_was_typed(tab):
    with serve() as server, join(server, "bo") as bo:
        hear(bo, "bo joined")
        tab.enter(server, "room")
        for n in range(60):
            bo.send(f"line {n}")
        tab.wait_for("line 59")
        assert tab.in_sight("#log > :last-child")
        server.send_signal(signal.SIGSTOP)
        tab.type_and_enter("anybody?")
        assert tab.in_sight("#unsent > div")
        tab.wait_for("not answering", "problem")
        tab.evaluate("$('log').firstChild.scrollIntoView()")
        tab.call("Input.insertText", text="mid")
        server.kill()
        tab.wait_for("Disconnected", "state")
        assert tab.in_sight("#state")
        assert tab.in_sight("#unsent button")
        tab.type_and_enter("word")
        tab.wait_for("Not sent", "problem")
        assert tab.evaluate("$('text').value") == "midword"
    with serve("--port", server.port) as server, join(server, "bo") as bo:
        hear(bo, "bo joined")
        server.send_signal(signal.SIGSTOP)
        tab.click("#join button")
        tab.wait_for("Connecting", "state")
        server.send_signal(signal.SIGCONT)
        tab.wait_for("You are", "state")
        tab.click("#unsent button")
        tab.click("#send")
        said = [text for name, text in hear(bo, "midword") if name]
        assert said == ["anybody?", "midword"]
        tab.until("!$('unsent').children.length")
        assert server.finish(signal.SIGINT)[0] == 0
        tab.wait_for("Disconnected", "state")


def test_a_page_gets_its_name_back_from_a_connection_that_the_server_thinks_alive(tab, server):
    with join(server, "bo", "ghost") as bo:
        tab.enter(server, "ghost")
        hear(bo, "ada joined")
        # As when the network changes: the page gives up, and the server hears nothing of it.
        tab.evaluate("window.ghost = socket; socket.close = () => {}; socket.onclose()")
        tab.click("#join button")
        tab.until("me || !socket")
        assert tab.evaluate("$('state').textContent") == "You are ada in ghost"
        tab.until("ghost.readyState === WebSocket.CLOSED")
        tab.type_and_enter("back")
        assert hear(bo, "back") == [(None, "ada left"), (None, "ada joined"), ("ada", "back")]


@pytest.mark.parametrize(("scheme", "background"), [("light", 255), ("dark", 18)])
def test_all_text_has_the_contrast_that_wcag_asks_for(tab, server, scheme, background):
    def luminance(*channels):
        linear = [c / 3294 if c < 11 else ((c / 255 + 0.055) / 1.055) ** 2.4 for c in channels]
        return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05

    feature = {"name": "prefers-color-scheme", "value": scheme}
    tab.call("Emulation.setEmulatedMedia", features=[feature])
    tab.enter(server, scheme)
    for selector in (".notice", "#state", "#problem", "#unsent"):
        colour = tab.evaluate(f"getComputedStyle(document.querySelector('{selector}')).color")
        pair = luminance(*map(int, re.findall(r"\d+", colour))), luminance(*[background] * 3)
        assert max(pair) / min(pair) >= 7
