import io
import threading
from dataclasses import replace
from html.parser import HTMLParser

import pytest

from launcher.display.terminal import draw_brief, show
from launcher.findings import Evidence
from launcher.logs import LogLine
from launcher.progress import progress
from launcher.status import Diagnosis, Event, Phase, Rack, Tray
from launcher.text import duration, shorten
from tests.views import FINDING, every_view, gang, status

EVERY_STATE = ("ready", "starting", "scheduled", "gated", "parked")
MARKUP = ["<script>alert(1)</script>", '"><img src=x>', "[bold]x[/red]", "$(id)`id`{{x}}'&amp;"]
ESCAPES = {
    "\x1b[2J": r"\x1b[2J",
    "\x1b]0;title\x07": r"\x1b]0;title\x07",
    "a\rb\x08": r"a\rb\x08",
    "\x9b31m": r"\x9b31m",
    "\u202eevil": r"\u202eevil",
    "\udc80": r"\udc80",
}
HOSTILE = [*zip(MARKUP, MARKUP, strict=True), *ESCAPES.items()]


class Parsed(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.structure, self.texts = [], []
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.structure.append((tag, [name for name, _ in attributes]))

    def handle_data(self, data):
        self.texts.append(data)


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def terminal(monkeypatch):
    """Called in the test itself, as pytest puts its own streams back after set-up."""
    for name, value in {"TERM": "xterm-256color", "COLUMNS": "80", "LINES": "24"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("NO_COLOR", raising=False)

    def attach(stream):
        monkeypatch.setattr(f"sys.{stream}", screen := Terminal())
        return screen

    return attach


@pytest.mark.parametrize(("text", "shown"), HOSTILE, ids=lambda text: ascii(text))
def test_users_text_stays_text_in_every_view(text, shown):
    for view, harmless in zip(every_view(text), every_view("harmless"), strict=True):
        page = Parsed(view._repr_html_())
        assert page.structure == Parsed(harmless._repr_html_()).structure
        assert shown in page.texts
        assert "".join(page.texts).replace("\n", "").isprintable()
        assert shown in str(view)
        assert str(view).replace("\n", "").isprintable()
    assert str(LogLine("pod", "decode", 0, 3, 0, text=text)) == f"[decode-0 rank 3] {shown}"


@pytest.mark.parametrize(("text", "shown"), HOSTILE, ids=lambda text: ascii(text))
def test_users_text_stays_text_in_progress(text, shown, capsys):
    with progress() as on_event:
        on_event(Event(text, every_view(text)[0]))
    assert capsys.readouterr().err.splitlines()[0].endswith(f"] {shown}")


def test_one_rack_reads_without_colour():
    assert str(status(1, ("ready", "starting", "gated"))).splitlines()[:10] == [
        "deepseek-r1  Starting  14/18 pods ready · 72 GPUs · 33m20s",
        "loading the model",
        "",
        "rack-1   P  P  p  p  p  p  D  D  D  D  D  D  D  D  D  D  D  D   18 of 18 nodes",
        "P prefill  p prefill not ready  D decode",
        "",
        "gang       state               pods",
        "base       ●─●─●─● ready      14/14  decode, prefill on rack-1",
        "prefill-1  ●─●─●─○ starting     0/2  on rack-1",
        "prefill-2  ●─○─○─○ gated          2  on rack-1",
    ]


@pytest.mark.parametrize("racks", [1, 5, 9, 64, 640])
@pytest.mark.parametrize("name", ["rack-{}", "{}f2c9a1e-77b0-4c1d-9e55-0a4be1d3c6f8.32766"])
def test_any_fleet_fits_80_columns_and_live_progress_fits_the_screen(racks, name):
    view = status(racks, EVERY_STATE, name, findings=(FINDING,), endpoint=None)
    assert max(map(len, str(view).splitlines())) <= 80
    live = [line.plain for line in draw_brief(view._page(), 80, 23)]
    assert len(live) <= 23
    assert any(FINDING.cause in line for line in live)


def test_every_tray_of_64_racks_is_drawn():
    view = status(64)
    assert str(view).count("P" * 6 + "D" * 12) == 64
    html = view._repr_html_()
    assert all(f'"{tray.node}: ' in html for rack in view.racks for tray in rack.trays)


def test_a_large_fleet_shows_the_racks_in_use_and_counts_the_rest():
    idle = [Rack(f"idle-{i}", (Tray("n", "free"),) * 18) for i in range(40)]
    text = str(replace(status(), racks=(*idle, *status().racks)))
    assert "idle-" not in text
    assert "40 more racks not drawn" in text


def test_a_node_with_no_rack_mates_or_very_many_is_drawn():
    for size in (0, 1, 500):
        view = replace(status(), racks=(Rack("pool", (Tray("n", "ready", "decode"),) * size),))
        assert max(map(len, str(view).splitlines()[:6])) <= 80
        assert "".join(str(view).split("\n\n")[1].splitlines()[:-1]).count("D") == size
        assert view._repr_html_().count('title="n: ') == size


def test_live_progress_keeps_a_mark_for_each_of_64_racks_on_a_small_screen():
    view = status(64, EVERY_STATE, findings=(FINDING,))
    marks = draw_brief(view._page(), 80, 23)[3].plain
    assert len(marks) == 64 and set(marks) == set("Pp!")


def test_evidence_that_says_the_same_shares_a_row():
    same = [Evidence(f"Pod/p{i}", "back-off") for i in range(12)]
    others = [Evidence(f"Node/n{i}", f"{i} free") for i in range(7)]
    view = Diagnosis("run/r", "default", "", (replace(FINDING, evidence=(*same, *others)),))
    assert [line[9:] for line in str(view).splitlines() if "seen" in line] == [
        "Pod/p0, Pod/p1 and 10 more: back-off",
        *(f"Node/n{i}: {i} free" for i in range(4)),
        "and 3 more",
    ]
    assert view._repr_html_().count("back-off") == 1


def test_thousands_of_gangs_are_summed_and_the_parked_are_named():
    gangs = [gang("base", "ready", ("decode", 0, 1, None))]
    for i in range(1, 4001):
        state = "parked" if i == 77 else "ready"
        gangs.append(gang(f"prefill-{i}", state, ("prefill", i, 1, None)))
    rows = status(gangs=tuple(gangs))._page().gangs
    assert [(row.name, row.state) for row in rows] == [
        ("base", "ready"),
        ("3999 × prefill", "ready"),
        ("prefill-77", "parked"),
    ]


def test_the_timeline_stops_once_the_run_has_settled():
    def spans(phase):
        return {span.activity: span.seconds for span in status(phase=phase)._page().timeline}

    launch = {"waiting for a rack": 300, "pulling images": 200, "loading the model": 1000}
    assert spans(Phase.RUNNING) == launch
    assert spans(Phase.STARTING) == launch | {"serving": 500}


@pytest.mark.parametrize(
    ("seconds", "text"),
    [(-1, "0.0s"), (1.26, "1.3s"), (59.9, "59s"), (61, "1m01s"), (7260, "2h01m"), (9e4, "1d01h")],
)
def test_durations(seconds, text):
    assert duration(seconds) == text


def test_long_rack_names_keep_the_end_that_tells_them_apart():
    assert shorten(["aaaa.32766", "bbbb.32766"], 5) == ["aaaa…", "bbbb…"]
    assert shorten(["cluster.1", "cluster.2"], 5) == ["…er.1", "…er.2"]


def test_a_terminal_gets_colour_unless_no_color_is_set(terminal, monkeypatch):
    screen = terminal("stdout")
    show(status()._page())
    assert "\x1b[" in screen.getvalue()
    monkeypatch.setenv("NO_COLOR", "1")
    screen = terminal("stdout")
    show(status()._page())
    assert "\x1b" not in screen.getvalue()


def test_a_pipe_gets_a_line_per_change_and_each_finding_once(capsys):
    stuck = status(findings=(FINDING,))
    with progress() as on_event:
        for event in [Event("base: gated", status()), Event("", stuck), Event("", stuck)]:
            on_event(event)
    out, err = capsys.readouterr()
    assert out == ""
    lines = [line.split("] ", 1)[1] for line in err.splitlines()]
    assert lines == ["base: gated", f"rack-too-full: {FINDING}"]


def test_a_terminal_is_redrawn_in_place_and_gets_its_cursor_back_after_ctrl_c(terminal):
    screen = terminal("stderr")
    with pytest.raises(KeyboardInterrupt), progress() as on_event:
        on_event(Event("base: gated", status(1, ("gated",))))
        raise KeyboardInterrupt
    live, cursor_shown, left = screen.getvalue().rpartition("\x1b[?25h")
    assert cursor_shown and "gated" in live
    assert "gated" in left.rpartition("\x1b[2K")[2] != left  # erased, and then printed for good


def test_progress_from_the_background_never_redraws_a_terminal(terminal):
    screen, shown = terminal("stderr"), progress()

    def drive():
        with shown as on_event:
            on_event(Event("base: gated", status()))

    thread = threading.Thread(target=drive)
    thread.start()
    thread.join()
    assert screen.getvalue().endswith("] base: gated\n")
    assert "\x1b" not in screen.getvalue()
