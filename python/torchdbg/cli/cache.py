"""`torchdbg cache`."""

import json
from collections.abc import Sequence

from torchdbg import cache
from torchdbg.cli.output import say
from torchdbg.errors import TorchdbgError, UsageError
from torchdbg.source.folders import KIND as SOURCE

# Naming one of these is no mistake while the cache happens to have none.
_USUAL_KINDS = ("overlays", "probes", SOURCE, "unwind")


def show(as_json: bool) -> None:
    kinds = {
        kind: (sum(each.is_dir() for each in entries), sum(map(cache.size, entries)))
        for kind, entries in cache.contents().items()
    }
    total = sum(size for _, size in kinds.values())
    if as_json:
        rows = [{"kind": kind, "entries": n, "bytes": size} for kind, (n, size) in kinds.items()]
        document = {"format": 1, "folder": str(cache.root()), "bytes": total, "kinds": rows}
        say(json.dumps(document, indent=2))
        return
    say(str(cache.root()))
    for kind, (count, size) in kinds.items():
        say(f"  {kind:<10}{_entries(count):>12}{_amount(size):>12}")
    say(f"  {'in all':<22}{_amount(total):>12}" if kinds else "  empty")


def clear(kinds: Sequence[str]) -> None:
    contents = cache.contents()
    known = sorted({*contents, *_USUAL_KINDS})
    for kind in kinds:
        if kind not in known:
            raise UsageError(f"the cache has no kind {kind!r}. Name any of: {', '.join(known)}.")
    chosen = [kind for kind in contents if (kind in kinds if kinds else kind != SOURCE)]
    for kind in chosen:
        removed = freed = busy = 0
        for entry in contents[kind]:
            was_whole, size = entry.is_dir(), cache.size(entry)
            try:
                is_gone = cache.remove(entry)
            except OSError as error:
                raise TorchdbgError(
                    f"cannot remove {entry}: {error}. Mend that, and run the command again."
                ) from error
            removed += is_gone and was_whole
            freed += size * is_gone
            busy += not is_gone
        kept = f"; kept {_entries(busy)} in use by a running torchdbg" if busy else ""
        say(f"{kind}: removed {_entries(removed)}, {_amount(freed)}{kept}")
    if not chosen:
        say("nothing to remove")
    if not kinds and SOURCE in contents:
        say("source: kept, as you may have edited it. `torchdbg cache clear source` removes it.")


def _entries(count: int) -> str:
    return "1 entry" if count == 1 else f"{count} entries"


def _amount(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size / 1000:.0f} kB"
