"""The `todo` tool and the loop breaker, in a whole conversation."""

import json

from conftest import command
from scripted_model import call, say, script, steps

PLAN = [
    {"id": "1", "content": "Count the files", "tools": ["execute_code"]},
    {"id": "2", "content": "Fax the count", "after": ["1"], "tools": ["fax"]},
    {"id": "3", "content": "Name the largest"},
]


def ask(model, *all_steps, flags=(), code=0):
    return command("agent", steps(*all_steps), *model.flags, *flags, code=code)


def mark(step, status):
    return call("todo", todos=[{"id": step, "status": status}], merge=True)


def notes(model):
    messages = model.requests[-1]["messages"]
    return [it["content"] for it in messages if "from toolcell" in (it["content"] or "")]


def test_a_step_without_its_tool_is_unreachable_and_the_partial_result_is_recorded(model):
    finish = [mark("1", "completed"), mark("3", "completed"), say("There are 7.")]
    outcome = ask(model, call("todo", todos=PLAN), *finish)
    told = json.loads(model.requests[1]["messages"][-1]["content"])
    assert told["ready"] == ["1", "3"] and "another way" in told["advice"]
    assert outcome["unfinished"] == ["2 (unreachable): Fax the count; there is no tool fax"]
    assert (outcome["turns"], outcome["side_effects"], notes(model)) == (4, [], [])


def test_a_model_that_answers_with_open_steps_is_reminded_once(model):
    early = [mark("1", "completed"), say("There are 7."), say("That is all.")]
    outcome = ask(model, call("todo", todos=PLAN), *early)
    assert (outcome["answer"], outcome["turns"]) == ("That is all.", 4)
    (note,) = notes(model)
    assert note.endswith("\n3 (pending): Name the largest")
    assert len(outcome["unfinished"]) == 2


def test_the_plan_outlasts_the_process_and_costs_a_later_question_nothing(model):
    ask(model, call("todo", todos=PLAN), say("Later."), say("Later."))
    resume = ["--resume", "last"]
    assert ask(model, say("Hello."), flags=resume)["turns"] == 1
    ask(model, call("todo"), say("Later."), say("Later."), flags=resume)
    plan = json.loads(model.requests[-2]["messages"][-1]["content"])["todos"]
    assert [step["status"] for step in plan] == ["pending", "unreachable", "pending"]
    assert "Fax" not in json.dumps(model.requests[-1]["messages"][0])


def test_a_dry_run_keeps_its_plan(model):
    ask(model, call("todo", todos=PLAN[2:]), mark("3", "completed"), flags=["--dry-run"])
    assert command("conversations", "show", "last")["plan"][0]["status"] == "completed"


def test_a_cycle_is_warned_of_and_then_ended(model):
    cycle = [script("print('a')"), script("print('b')")]
    outcome = ask(model, *cycle * 10, code=1)
    assert (outcome["ending"], outcome["turns"]) == ("loop", 8)
    assert len(notes(model)) == 1
    assert command("conversations", "list")[0]["ending"] == "loop"


def test_a_model_that_heeds_the_warning_goes_on(model):
    outcome = ask(model, *[script("print('a')")] * 3, script("print('b')"))
    assert (outcome["answer"], len(notes(model))) == ("b\n", 1)
