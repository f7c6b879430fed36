"""Why the kernel will not let a debugger into a process."""

import os
from pathlib import Path

from torchdbg.process.core_file import Dumped

_CAP_SYS_PTRACE = 19
PROC = Path("/proc")


def status(pid: int | str) -> dict[str, str]:
    """The fields of /proc/PID/status, or none if the process has gone."""
    try:
        lines = (PROC / str(pid) / "status").read_text(errors="replace").splitlines()
    except OSError:
        return {}
    return {name: value.strip() for name, _, value in (line.partition(":") for line in lines)}


def stat_fields(pid: int | str) -> list[bytes]:
    """Those of /proc/PID/stat after the name, from the state on; or none if it has gone."""
    try:
        return (PROC / str(pid) / "stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return []


def tracer_of(pid: int) -> int:
    return int(status(pid).get("TracerPid", 0))


def ending_of(pid: int) -> str | None:
    """What has become of a process that no longer runs."""
    target = status(pid)
    if not target or target["State"].startswith("X"):
        return "it has ended meanwhile"
    if target["State"].startswith("Z") and target["Threads"] == "1":
        return "it has ended, and its parent has not collected it"
    return None


def yama_scope() -> int:
    try:
        return int((PROC / "sys/kernel/yama/ptrace_scope").read_text())
    except (OSError, ValueError):
        return 0


def obstacle(pid: int) -> str | None:
    """What is sure to prevent an attach, with its remedy."""
    if isinstance(pid, Dumped):
        return None
    target = status(pid)
    if not target or target["State"].startswith("Z"):
        return f"there is no running process with pid {pid}"
    if tracer := int(target["TracerPid"]):
        name = status(tracer).get("Name", "another debugger")
        return f"pid {pid} is already traced by {name} (pid {tracer}). Detach that one first."
    scope = yama_scope()
    if scope >= 3:
        return "ptrace is refused: kernel.yama.ptrace_scope is 3, which only a reboot can lower."
    if int(status("self")["CapEff"], 16) >> _CAP_SYS_PTRACE & 1:
        return None
    if set(target["Uid"].split()) != {str(os.getuid())}:
        owner = target["Uid"].split()[0]
        return (
            f"ptrace is refused: pid {pid} belongs to another user (uid {owner}). "
            "Run torchdbg as that user, or as root with CAP_SYS_PTRACE."
        )
    if scope == 2:
        return (
            "ptrace is refused: kernel.yama.ptrace_scope is 2, which admits only root. "
            "Run `sudo sysctl kernel.yama.ptrace_scope=1`, or run torchdbg with sudo."
        )
    # The kernel gives root the /proc files of a process that has made itself undumpable.
    if (PROC / str(pid) / "status").stat().st_uid != os.getuid():
        return (
            f"ptrace is refused: pid {pid} is not dumpable (it changed user, or called prctl). "
            "Run torchdbg with sudo."
        )
    return None


def explain_refusal(pid: int, launched: bool, reason: str) -> str:
    """The likeliest cause, once an attach has failed."""
    if isinstance(pid, Dumped):
        return f"gdb cannot open {pid.core.path}: {reason}"
    if certain := obstacle(pid):
        return certain
    # A process can admit tracers by itself, so this is known only by trying.
    if yama_scope() == 1 and not launched:
        return (
            "ptrace is refused: kernel.yama.ptrace_scope is 1, and torchdbg did not start "
            f"pid {pid}. Start it with `torchdbg attach SCRIPT`, "
            "or run `sudo sysctl kernel.yama.ptrace_scope=0`."
        )
    if status("self").get("Seccomp", "0") != "0":
        return (
            f"ptrace is refused ({reason}), probably by this container's seccomp filter. "
            "Start the container with --cap-add=SYS_PTRACE."
        )
    return f"cannot attach to pid {pid}: {reason}. `torchdbg doctor` checks this machine."
