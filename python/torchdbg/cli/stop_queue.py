"""Several processes can stop at once, and the prompt shows one at a time."""

import weakref

from torchdbg import cancel
from torchdbg.process.idleness import Idleness
from torchdbg.session.events import Reason, State, Stopped
from torchdbg.session.process import Process
from torchdbg.session.session import Session


class StopQueue:
    def __init__(self, session: Session) -> None:
        self._session = session
        self.seen = weakref.WeakSet[Stopped]()
        self._mentioned = weakref.WeakSet[Stopped]()

    @property
    def waiting(self) -> list[Process]:
        return [each for each in self._session.stopped if each.stop not in self.seen]

    def newly_waiting(self) -> list[Process]:
        found = [each for each in self.waiting if each.stop not in self._mentioned]
        self._mentioned.update(each.stop for each in found)
        return found

    def next_to_show(self, latest_pid: int | None) -> Stopped | None:
        """The process that the user is in comes first, and then the one that has waited longest."""
        stops = [each.stop for each in self._session.stopped]
        return min(stops, key=lambda s: (s.pid != latest_pid, s in self.seen), default=None)

    def resume_seen(self) -> None:
        for process in self._session.stopped:
            if process.is_stopped and process.stop in self.seen:
                process.resume()

    def resume_withdrawn(self) -> None:
        """Nobody wants to be shown a stop at a breakpoint that has been deleted since."""
        table = self._session.breakpoints
        for process in self.waiting:
            stop = process.stop if process.is_stopped else None
            if stop and stop.reason is Reason.BREAKPOINT and table.are_withdrawn(stop.breakpoints):
                process.resume()

    def await_step(self, process: Process, tid: int) -> bool:
        """Wait while the others' stops queue up. Return False if it seems to wait for those."""
        session, idleness = self._session, Idleness(process.pid, tid)
        while process.state is State.RUNNING and process.is_stepping:
            if session.main.state is State.GONE:
                return True
            if cancel.take():
                process.interrupt()
            elif not session.stopped:
                session.loop.run_once()
            # A worker that sleeps in the middle of a sample is waiting for its data.
            elif idleness.poll() and not (process.is_worker and process.doing):
                return False
            else:
                session.loop.run_once(idleness.INTERVAL)
        session.wait(process)
        return True
