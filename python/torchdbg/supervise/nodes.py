"""Asking the other machines of a torchrun job, and answering them. See recorder/liaison.py."""

import time
from collections.abc import Callable
from typing import Any

from torchdbg import cancel
from torchdbg.agent.recorder.liaison import INBOX, OUTBOX, read_box, write_box
from torchdbg.diagnose.statements import Node, Statement, decode, encode
from torchdbg.supervise.job import Job

HANG, FAILURE = "hang", "failure"

# For any answer at all; for a last one, which takes stacks; and for the others to read ours.
_ANSWER_TIME, _LAST_ANSWER_TIME, _READING_TIME = 15.0, 120.0, 5.0
_SECOND_CHANCE, _PAUSE = 4.0, 0.05


class Nodes:
    """On one machine there are no others, and every question is answered at once."""

    def __init__(self, job: Job, state: Callable[[float], Statement]) -> None:
        """`state` says how this machine stands, given how long counts as no progress."""
        self._inbox, self._outbox = (str(job.records.folder / each) for each in (INBOX, OUTBOX))
        self._state = state
        self._news: dict[str, Any] = {}
        self._wishes: dict[str, Any] = {}
        self._answered = 0
        self._serial = 0
        self._was_unanswered = False
        # Where the store is and what went wrong, if it could not be reached.
        self.trouble: str | None = None

    @property
    def is_alone(self) -> bool:
        return not self._news

    def listen(self) -> str | None:
        """Answer any question. Return HANG or FAILURE if it is time for last statements."""
        if self._wishes.get("is_done"):
            return None
        self._answer()
        has_failed = self._news and read_box(f"{self._inbox}.failed").get("has_failed")
        return self._news.get("end") or (FAILURE if has_failed else None)

    def _answer(self) -> None:
        self._news = read_box(self._inbox)
        if self._news.get("round", 0) != self._answered and "question" in self._news:
            self._answered = self._news["round"]
            if not self._wishes.get("statement", {}).get("is_last"):
                self._say(self._state(self._news["question"]["seconds"]), is_last=False)

    def _wish(self, **wishes: object) -> None:
        self._wishes |= wishes
        write_box(self._outbox, self._wishes)

    def _say(self, statement: Statement, is_last: bool) -> None:
        self._wish(statement={"round": self._answered, "is_last": is_last, **encode(statement)})

    def _wait(self, done: Callable[[], bool], seconds: float) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            self._answer()
            if done() or "error" in self._news:
                return
            cancel.check()
            time.sleep(_PAUSE)

    def _fresh(self, since: int) -> dict[str, Any]:
        said = self._news.get("statements", {}).items()
        return {node: each for node, each in said if each["round"] >= since or each["is_last"]}

    def ask(self, seconds: float, end: str = "") -> list[Node]:
        """The others, as they stand now."""
        if not self._news or self._wishes.get("is_done"):
            return []
        self._serial += 1
        question = {"serial": self._serial, "seconds": seconds, "end": end}
        # One question is enough for the end.
        is_asked = bool(self._news.get("end"))
        self._wish(is_reading=True, **({} if is_asked else {"question": question}))
        since = self._answered

        def has_all() -> bool:
            nonlocal since
            if not is_asked:
                serial, since = self._news.get("asked", (0, 0))
                since = since if serial == self._serial else 1 << 62
            return len(self._fresh(since)) == int(self._news["count"])

        self._wait(has_all, _SECOND_CHANCE if self._was_unanswered else _ANSWER_TIME)
        self._was_unanswered = not has_all()
        self._wish(is_reading=bool(end))
        return self._others(self._fresh(since))

    def conclude(self, seconds: float, end: str, last: Callable[[], Statement]) -> list[Node]:
        """Exchange last statements, and let torchrun go."""
        try:
            answering = [each for each in self.ask(seconds, end) if each.statement]
            statement = last()
            if not self._news:
                return []
            self._say(statement, is_last=True)
            count = len(answering) + 1
            self._wait(lambda: len(self._fresh(1 << 62)) >= count, _LAST_ANSWER_TIME)
            others = self._others(self._fresh(1 << 62))
            self._wish(has_read=True)
            self._wait(lambda: self._news.get("readers", 0) >= count, _READING_TIME)
            return others
        finally:
            if self._news:
                self._wish(is_done=True, is_reading=False)

    def _others(self, said: dict[str, Any]) -> list[Node]:
        news = self._news
        # Our own statement comes back through the store.
        if str(news["node"]) not in said:
            self.trouble = f"torchrun's store at {news['store']} " + (
                f"failed ({news['error']})" if "error" in news else "did not answer"
            )
        roster = (news["roster"].get(str(number), {}) for number in range(news["count"]))
        return [
            Node(number, known.get("host"), known.get("ranks", []), decode(said.get(str(number))))
            for number, known in enumerate(roster)
            if number != news["node"]
        ]
