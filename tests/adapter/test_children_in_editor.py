"""Workers, as an editor sees them."""

import pytest

from harness import PROGRAMS

WORKERS = PROGRAMS / "workers.py"


def names(editor):
    return {each["id"]: each["name"] for each in editor.ask("threads")["threads"]}


def test_two_workers_stop_under_their_labels(editor, new_torch):
    editor.begin("launch", program=WORKERS, args=["fork"], python=new_torch)
    editor.break_in("aten::linear if input.shape[1] in (1, 3)")
    editor.ask("configurationDone")
    first, second = editor.await_stop(), editor.await_stop()
    assert ("preserveFocusHint" in first, second["preserveFocusHint"]) == (False, True)
    stops = {names(editor)[each["threadId"]]: each for each in (first, second)}
    assert stops["worker 1"]["description"] == "Paused on function breakpoint, index 2"
    assert not stops["worker 0"]["allThreadsStopped"]
    assert names(editor)[editor.pid] == "Main thread"

    editor.thread = stops["worker 1"]["threadId"]
    assert not [each for each in editor.frames() if "recorder" in each["source"].get("path", "")]
    assert editor.go("stepOut")["threadId"] == stops["worker 1"]["threadId"]
    assert editor.value("index") == "2"
    assert not editor.ask("continue", threadId=editor.thread)["allThreadsContinued"]
    editor.thread = stops["worker 0"]["threadId"]
    assert editor.run_to_end() == 0
    for reason in ("started", "exited"):
        told = [e["body"] for e in editor.events if e["event"] == "thread"]
        assert {e["threadId"] for e in told if e["reason"] == reason} == {
            each["threadId"] for each in stops.values()
        }


@pytest.mark.slow
def test_launch_json_narrows_to_a_worker(editor, new_torch):
    editor.begin("launch", program=WORKERS, args=["fork"], python=new_torch, worker=1)
    editor.break_at(WORKERS, "total.flip")
    editor.ask("configurationDone")
    editor.await_stop()
    indices = [editor.value("index")]
    for _ in range(3):
        editor.go("continue")
        indices.append(editor.value("index"))
    assert (indices, editor.run_to_end()) == (["2", "3", "6", "7"], 0)


def test_a_rank_must_be_a_number(editor):
    editor.ask("initialize", **editor.capabilities)
    assert '"rank" must be a number' in editor.refusal("launch", program=str(WORKERS), rank="1")
