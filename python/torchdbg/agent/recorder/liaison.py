"""In torchrun's own process: carries statements between torchdbg and the job's store.

That process has torch and the store's address, and does not hang when its ranks do. It and
supervise/nodes.py each write one file, and poll the other's.
"""

import contextlib
import datetime
import functools
import json
import os
import socket
import sys
import time
from types import ModuleType
from typing import Any

from .core import Recorder

INBOX, OUTBOX = "nodes.in", "nodes.out"
_PAUSE, _HURRIED_PAUSE = 0.5, 0.05
_LONGEST_HOLD = 180


def write_box(path: str, contents: dict[str, Any]) -> None:
    with contextlib.suppress(OSError):
        with open(path + ".new", "w") as file:
            json.dump(contents, file)
        os.rename(path + ".new", path)


def read_box(path: str) -> dict[str, Any]:
    with contextlib.suppress(OSError, ValueError), open(path) as file:
        return dict(json.load(file))
    return {}


def start(recorder: Recorder) -> None:
    name = "torch.distributed.elastic.agent.server.api"
    recorder.imports.after_import(name, functools.partial(_follow, recorder))


def _follow(recorder: Recorder, api: ModuleType) -> None:
    agent_class = api.SimpleElasticAgent
    meet, run = agent_class._rendezvous, agent_class._invoke_run
    liaisons: list[_Liaison] = []

    @functools.wraps(meet)
    def _rendezvous(agent: Any, group: Any) -> Any:
        result = meet(agent, group)
        while liaisons:  # The job has been restarted.
            liaisons.pop().stop()
        with contextlib.suppress(AttributeError):
            if group.group_world_size > 1:
                liaisons.append(_Liaison(recorder, group))
        return result

    @functools.wraps(run)
    def _invoke_run(agent: Any, *arguments: Any) -> Any:
        has_failed = True
        try:
            result = run(agent, *arguments)
            has_failed = result.is_failed()
            return result
        except api.SignalException:
            has_failed = False
            raise
        finally:
            for each in liaisons:
                each.finish(has_failed)

    agent_class._rendezvous, agent_class._invoke_run = _rendezvous, _invoke_run


class _Liaison:
    def __init__(self, recorder: Recorder, group: Any) -> None:
        self._paths = [os.path.join(recorder.folder, each) for each in (INBOX, OUTBOX)]
        store = group.store
        while hasattr(store, "underlying_store"):
            store = store.underlying_store
        owner = (store.host, store.port) if hasattr(store, "port") else None
        self._address = owner or (group.master_addr, group.master_port)
        ranks = [each.global_rank for each in group.workers]
        self._own = json.dumps({"host": socket.gethostname(), "ranks": ranks})
        self._news: dict[str, Any] = {
            "node": group.group_rank,
            "count": group.group_world_size,
            "store": "{}:{}".format(*self._address),
            "roster": {},
        }
        # The group's own store has a prefix for this attempt, so all nodes agree on this name.
        self._prefix = group.store.compare_set("torchdbg", "", os.urandom(8).hex()).decode()
        threading = sys.modules["threading"]
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._serve, name="torchdbg", daemon=True)
        self._thread.start()
        recorder.log("liaison", tid=self._thread.native_id)

    def _key(self, *parts: object) -> str:
        return "/".join(map(str, ("torchdbg", self._prefix, *parts)))

    def _serve(self) -> None:
        news, sent = self._news, read_box(self._paths[1])
        try:
            # A client of our own, since torchrun holds its own one while it waits at the end.
            timeout = datetime.timedelta(seconds=30)
            store = sys.modules["torch.distributed"].TCPStore(*self._address, timeout=timeout)
            store.set(self._key("node", news["node"]), self._own)
            while True:
                wishes = read_box(self._paths[1])
                self._relay(store, wishes, sent)
                sent = wishes
                write_box(self._paths[0], news)
                if self._stopping.wait(_HURRIED_PAUSE if wishes.get("is_reading") else _PAUSE):
                    return
        except RuntimeError as error:
            news["error"] = str(error).partition("\n")[0]
            write_box(self._paths[0], news)

    def _relay(self, store: Any, wishes: dict[str, Any], sent: dict[str, Any]) -> None:
        news = self._news

        def is_new(name: str) -> bool:
            return wishes.get(name) != sent.get(name)

        def read_all(name: str, nodes: set[str]) -> dict[str, Any]:
            keys = {node: self._key(name, node) for node in nodes}
            return {n: json.loads(store.get(key)) for n, key in keys.items() if store.check([key])}

        if is_new("statement"):
            store.set(self._key("statement", news["node"]), json.dumps(wishes["statement"]))
        if is_new("question"):
            store.set(self._key("question"), json.dumps(wishes["question"]))
            if wishes["question"]["end"]:
                store.set(self._key("end"), wishes["question"]["end"])
        was_round, news["round"] = (
            news.get("round", 0),
            store.add(self._key("round"), is_new("question")),
        )
        if is_new("question"):
            news["asked"] = wishes["question"]["serial"], news["round"]
        if news["round"] != was_round:
            news["question"] = json.loads(store.get(self._key("question")))
            if store.check([self._key("end")]):
                news["end"] = store.get(self._key("end")).decode()
        everyone = set(map(str, range(news["count"])))
        news["roster"] |= read_all("node", everyone - news["roster"].keys())
        if wishes.get("is_reading"):
            news["statements"] = read_all("statement", everyone)
            news["readers"] = store.add(self._key("readers"), is_new("has_read"))

    def finish(self, has_failed: bool) -> None:
        """torchrun may host the store, so after a failure it stays until all have spoken."""
        write_box(self._paths[0] + ".failed", {"has_failed": has_failed})
        deadline = time.monotonic() + _LONGEST_HOLD
        while time.monotonic() < deadline and os.path.exists(self._paths[0]):
            wishes = read_box(self._paths[1])
            if wishes.get("is_done") or not (has_failed or wishes.get("is_reading")):
                break
            time.sleep(_HURRIED_PAUSE)
        self.stop()

    def stop(self) -> None:
        self._stopping.set()
        self._thread.join(1)
