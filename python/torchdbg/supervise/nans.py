"""`run --nan`: having each process check its operators, and reading what they found."""

import contextlib
import os
from collections.abc import Iterator

from torchdbg.agent.nans import entries
from torchdbg.diagnose.evidence import Evidence
from torchdbg.diagnose.findings import Finding
from torchdbg.diagnose.nans import findings
from torchdbg.diagnose.nans.origins import Json, entries_in
from torchdbg.errors import Cancelled, TorchdbgError, UsageError
from torchdbg.operators import wire
from torchdbg.operators.catalog import Catalog
from torchdbg.operators.sites import Sites
from torchdbg.process.torch_install import TorchInstall
from torchdbg.source.tree import SourceTree
from torchdbg.supervise.job import Job

_SWITCH = "TORCHDBG_NAN_CHECK"
_SLOWER = (
    "--nan used its check in Python, which is several times slower and names no kernel, because"
)


class NanWatch:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._torch = TorchInstall.of(job.interpreter)
        self._devices: dict[str, str] = {}
        self._entries: list[Json] = []
        self._offset = 0
        self._has_told = False
        self._file = job.records.folder / entries.FILE
        self._file.touch()
        job.records.add_part("nans.part", nan=self._native_options())
        job.watches.append(self)
        job.diagnosers.append(self.diagnose)

    def _native_options(self) -> dict[str, str] | None:
        chosen = os.environ.get(_SWITCH) or "native"
        if chosen not in ("native", "python"):
            raise UsageError(f"{_SWITCH}={chosen}: set it to native or python, or leave it out")
        try:
            if chosen == "python":
                raise TorchdbgError(f"{_SWITCH} asks for it")
            probed = wire.probe_all(self._torch)
            if probed["argument_alias"] < 0:
                raise TorchdbgError("this torch's schemas cannot be read")
        except Cancelled:
            raise
        except TorchdbgError as error:
            self._job.evidence.notes.append(f"{_SLOWER} {error}")
            return None
        self._devices = {str(code): name for code, name in probed["devices"].items()}
        setup = wire.setup_text(probed, None, 0)
        return {"library": str(wire.LIBRARY), "setup": setup, "torch": str(self._torch.package)}

    def tick(self) -> None:
        if self._file.stat().st_size == self._offset:
            return
        with self._file.open("rb") as file:
            file.seek(self._offset)
            whole, ending, _ = file.read().rpartition(b"\n")
        self._offset += len(whole) + len(ending)
        new = list(entries_in(whole))
        self._entries += new
        if self._job.evidence.status is not None:
            return
        # A job may have hours to go.
        for text in self._unchecked(new):
            self._job.tell(text)
        if not self._has_told and any(each.get("sink") == "parameter" for each in new):
            self._has_told = True
            self._job.tell(
                "a parameter is no longer finite. The report comes when the script ends."
            )

    def _unchecked(self, found: list[Json]) -> Iterator[str]:
        codes = {str(each["type"]) for each in found if each["kind"] == "device"}
        for name in sorted(
            {self._devices.get(each, "another device") for each in codes} - {"meta"}
        ):
            yield (
                f"--nan does not check tensors on {name}: its native check reads the CPU's memory. "
                f"{_SWITCH}=python uses torch's own operators instead, and is slower."
            )

    def diagnose(self, evidence: Evidence) -> Iterator[Finding]:
        self.tick()
        evidence.notes += self._unchecked(self._entries)
        reasons = {each["reason"] for each in evidence.entries["nan fallback"]}
        evidence.notes += [f"{_SLOWER} the native one failed: {each}" for each in sorted(reasons)]
        cases = findings.cases_in(self._entries)
        if not cases and any(each["kind"] == "skipped" for each in self._entries):
            evidence.notes.append(
                "gradients overflowed, and the script left that update out, as a loss scaler does"
            )
        tree = None
        with contextlib.suppress(TorchdbgError):
            tree = SourceTree.fetched(self._torch) if cases else None
        return findings.findings(cases, evidence, Sites(Catalog(self._torch), tree))
