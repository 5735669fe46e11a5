"""A chat with `toolcell agent` on a real pseudo-terminal, judged by its rendered screen."""

import json
import shlex
import signal
import subprocess
from pathlib import Path
from threading import Event

import pytest
from conftest import paid
from terminal_rig import PAY, PNG, PausingModel, Terminal, call, script

UP, LEFT, ALT_ENTER = "\x1b[A", "\x1b[D", "\x1b\r"
CTRL_C, CTRL_D, CTRL_R, CTRL_Z = "\x03", "\x04", "\x12", "\x1a"


@pytest.fixture
def model(in_background):
    return in_background(PausingModel())


@pytest.fixture
def chat(model):
    terminals = []

    def start(*flags, redirect="", **options):
        command = shlex.join(["toolcell", "agent", *model.flags, *flags])
        terminals.append(Terminal(["sh", "-c", f"exec {command} {redirect}"], **options))
        return terminals[-1]

    yield start
    for terminal in terminals:
        print(terminal.text)
        terminal.child.close(force=True)


def pasted(text):
    return f"\x1b[200~{text}\x1b[201~"


def test_a_line_is_edited_and_comes_back_in_the_next_session(chat, model, home, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test-5f2c9a71d4e8")
    first = chat()
    first.enter(f"helo{LEFT}l")
    first.shows("tokens in")
    first.enter("my key is sk-test-5f2c9a71d4e8")
    first.enter("and ghp_" + "a1B2c3D4e5F6" * 3)
    first.enter("/exit")
    assert first.exit_code() == 0
    history = home / "state/chat-history"
    assert history.read_text().split() == ["#V2", "hello", "/exit"]
    assert history.stat().st_mode & 0o777 == 0o600

    second = chat()
    second.enter(UP + UP)
    second.shows("tokens in")
    assert model.sent("user") == ["hello"]
    second.prompts()
    second.press(CTRL_D)
    assert second.exit_code() == 0


def test_a_paste_is_one_message_and_only_real_commands_are_commands(chat, model):
    terminal = chat()
    terminal.enter("/nwe")
    terminal.shows("there is no command /nwe")
    terminal.enter("/help")
    terminal.shows("/compress")
    lines = [pasted("one\r\ttwo\r/exit"), "a\r\rb\r\nc", pasted("/new"), "/etc/hosts is odd"]
    for number, line in enumerate(lines, 1):
        terminal.enter(line)
        terminal.shows("tokens in", number)
    assert model.sent("user") == ["one\n\ttwo\n/exit", "a\n\nb\nc", "/new", "/etc/hosts is odd"]
    terminal.enter("/compress")
    terminal.shows("too short to compress")
    terminal.enter("/new")
    terminal.enter("afresh")
    terminal.shows("tokens in", 5)
    assert model.sent("user") == ["afresh"]


@pytest.mark.parametrize("keys", ["/stop\r", CTRL_C, "never mind\r"])
def test_a_stop_stores_no_half_message_and_names_the_side_effects(chat, model, bank, keys):
    model.replies = [script("import host_tools; host_tools.pay('ann')"), ["Half a", Event()]]
    terminal = chat()
    terminal.enter("pay")
    terminal.shows("Half a")
    terminal.press(keys)
    terminal.shows("side effects that have happened:\n")
    terminal.shows('pay {"to":"ann"')
    if not keys.startswith("never"):
        terminal.enter("never mind")
    terminal.shows("Done.")
    assert model.sent("user") == ["pay", "never mind"]
    assert "Half" not in json.dumps(model.requests[-1])


def test_a_draft_survives_what_is_printed_while_it_is_typed(chat, model):
    typing, searching = Event(), Event()
    model.replies = [["First ", typing, "line\nSecond line\n", searching, "Third line\nEnd"]]
    terminal = chat()
    terminal.enter("write")
    terminal.shows("First")
    terminal.press("and th")
    terminal.prompts("and th")
    typing.set()
    terminal.shows("Second line")
    terminal.prompts("and th")
    terminal.press(CTRL_R + "wri")
    terminal.shows("reverse-i-search")
    searching.set()
    terminal.press("\x07en")
    terminal.shows("tokens in")
    terminal.prompts("and then")
    assert "First\nline\nSecond line\nThird line\nEnd\n[" in terminal.text
    assert terminal.text.count("and th") == 1
    terminal.press("\r")
    terminal.shows("Done.")
    assert model.sent("user") == ["write", "and then"]


def test_scripts_plans_and_children_are_shown_as_harmless_text(chat, model):
    steps = [{"id": "a", "content": "Count\x1b[2J"}, {"id": "b", "content": "Sum", "parent": "a"}]
    running = "import time\nprint('started\\x1b[2J', flush=True)\ntime.sleep(60)"
    model.replies = [
        ["Plan\x1b]0;title\x07\x9b2J", call("todo", todos=steps)],
        call("delegate_task", goal="Count the files"),
        "There are 3.\x1b[2J",
        script(running),
    ]
    terminal = chat()
    terminal.enter("count")
    terminal.shows("  | started\\u{1b}[2J")
    assert "  execute_code:\n    import time\n" in terminal.text
    assert "  plan b (pending): Sum\n" in terminal.text
    assert "[child 1] began: Count the files\n  [child 1] answered: There are 3." in terminal.text
    terminal.press("/plan\r")
    terminal.shows("  a (pending): Count\\u{1b}[2J\n    b (pending): Sum")
    terminal.press(CTRL_C)
    terminal.shows("left undone:\n  a (pending)")
    assert b"\x1b[2J" not in terminal.raw and b"\x1b]" not in terminal.raw
    assert "\x9b".encode() not in terminal.raw


@pytest.mark.parametrize(("answer", "payments"), [("y", 1), ("/approve run", 1), ("/deny", 0)])
def test_a_question_is_answered_at_the_prompt(chat, model, bank, answer, payments):
    model.replies = [PAY]
    terminal = chat()
    terminal.enter("pay")
    terminal.shows("Approve?")
    terminal.enter("yse")
    terminal.shows("Approve?", 2)
    terminal.enter(answer)
    terminal.shows("tokens in")
    assert (len(paid()) if Path("paid").exists() else 0) == payments
    assert model.sent("user") == ["pay"]


@pytest.mark.parametrize(("before", "after"), [("y", "\r"), ("/app", "rove\r")])
def test_what_was_begun_before_a_question_does_not_answer_it(chat, model, bank, before, after):
    typed = Event()
    model.replies = [["Paying.", typed, PAY]]
    terminal = chat()
    terminal.enter("pay")
    terminal.shows("Paying.")
    terminal.press("/approve\r")
    terminal.shows("no call waits for approval")
    terminal.press(before)
    terminal.prompts(before)
    typed.set()
    terminal.shows("Approve?")
    terminal.prompts(before)
    terminal.press(after)
    terminal.shows("typed before the question")
    terminal.enter("later")
    terminal.shows("answer with /approve or /deny")
    assert not Path("paid").exists()
    terminal.enter("/approve")
    terminal.shows("Done.")
    assert paid() == ["ann"] and "500" in model.sent("tool")[0]


def test_a_message_at_a_question_stops_the_answer_and_approves_nothing(chat, model, bank):
    model.replies = [PAY]
    terminal = chat()
    terminal.enter("pay")
    terminal.shows("Approve?")
    terminal.enter("yes but less")
    terminal.shows("Done.")
    assert model.sent("user") == ["pay", "yes but less"] and not Path("paid").exists()


def test_a_proposal_shares_the_keyboard(chat, model, home):
    remember = call("memory", entry="Likes tea.", about_user=True)
    model.replies = [remember, "Noted.", call("memory", entry="No.", about_user=True)]
    terminal = chat()
    terminal.enter("remember")
    terminal.shows("Apply?")
    terminal.enter("y")
    terminal.enter("and more")
    terminal.shows("Apply?", 2)
    terminal.enter("something else now")
    terminal.shows("staged until")
    terminal.shows("tokens in", 3)
    [memory] = home.rglob("USER.md")
    assert "Likes tea." in memory.read_text() and "No." not in memory.read_text()


def test_leaving_waits_for_the_review_unless_ctrl_c_skips_it(chat, model):
    reviewing = Event()
    remember = call("memory", entry="Likes tea.", about_user=True)
    model.replies = [script("print(1)"), "Noted.", [reviewing, remember]]
    patient = chat("--review", "I like tea")
    patient.shows("waiting for the review")
    reviewing.set()
    patient.shows("+- Likes tea.\nApply?")
    patient.press("l\r")
    assert patient.exit_code() == 0

    model.replies = [script("print(1)"), "Noted.", [Event()]]
    hasty = chat("--review", "I like tea")
    hasty.shows("waiting for the review")
    hasty.press(CTRL_C)
    assert hasty.exit_code() == 0


def test_a_picture_goes_with_the_next_message_only(chat, model):
    Path("my chart.png").write_bytes(PNG)
    Path("notes.txt").write_text("no picture")
    terminal = chat()
    terminal.enter("/image notes.txt")
    terminal.shows("cannot use the picture notes.txt")
    terminal.enter("/image 'my chart.png'")
    terminal.enter("what is this?")
    terminal.shows("tokens in")
    terminal.enter("thanks")
    terminal.shows("tokens in", 2)
    assert json.dumps(model.requests[-1]).count("data:image/png;base64,") == 1


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGHUP, CTRL_C])
@pytest.mark.parametrize("is_answering", [False, True])
def test_the_terminal_is_restored(chat, model, stop, is_answering):
    model.replies = [["Half a", Event()]]
    terminal = chat()
    if is_answering:
        terminal.enter("write")
        terminal.shows("Half a")
    else:
        terminal.prompts()
    terminal.press("draft")
    terminal.prompts("draft")
    if stop == CTRL_C:
        terminal.press(CTRL_C)
        terminal.prompts()
        terminal.press(CTRL_C)
    else:
        terminal.child.kill(stop)
    assert terminal.exit_code() == 130


def test_editing_goes_on_after_ctrl_z_and_a_resize(model):
    shell = Terminal(["bash", "--norc", "-i"])
    with shell.child:
        shell.press(shlex.join(["toolcell", "agent", *model.flags]) + "\r")
        shell.prompts()
        shell.press("one" + CTRL_Z)
        shell.shows("Stopped")
        shell.press("fg\r")
        shell.prompts("one")
        shell.child.setwinsize(150, 90)
        shell.press(f"{ALT_ENTER}two\r")
        shell.shows("tokens in")
    assert model.sent("user") == ["one\ntwo"]


def test_a_redirected_stdout_gets_the_answers_alone(chat, model):
    model.replies = [script("print('noise')"), "One.", "Two."]
    terminal = chat(redirect="> answers")
    terminal.enter("first")
    terminal.enter("second")
    terminal.enter("/exit")
    assert terminal.exit_code() == 0
    assert Path("answers").read_text() == "One.\nTwo.\n" and "| noise" in terminal.text


def test_a_terminal_without_a_cursor_can_still_stop_and_approve(chat, model, bank):
    model.replies = [PAY, ["Half a", Event()]]
    terminal = chat(term="dumb")
    terminal.enter("pay")
    terminal.shows("Approve?")
    terminal.enter("y")
    terminal.shows("Half a")
    terminal.press("/stop\r")
    terminal.shows("side effects that have happened")
    terminal.enter("/exit")
    assert terminal.exit_code() == 130 and paid() == ["ann"] and b"\x1b" not in terminal.raw


def test_resuming_on_a_terminal_asks_the_open_question_again(chat, model, bank):
    model.replies = [PAY]
    command = ["toolcell", "agent", *model.flags, "pay"]
    assert subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True).returncode == 75
    terminal = chat("--resume", "last")
    terminal.shows("Approve?")
    terminal.enter("y")
    terminal.shows("Done.")
    assert paid() == ["ann"]


def test_one_question_on_a_terminal_asks_for_approval_too(chat, model, bank):
    model.replies = [PAY]
    terminal = chat("pay")
    terminal.shows("Approve?")
    terminal.press("y\r")
    assert terminal.exit_code() == 0 and paid() == ["ann"]
