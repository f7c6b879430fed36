"""What is written down of a sample that raised, or a batch that could not be collated."""

import collections
from typing import Any

from ..exceptions import scripts_own
from ..texts import message_of
from .outlines import Key, fields, walk
from .pictures import picture_of
from .roles import is_own
from .steps import RAISED, UNSEEN, Trail

_MOST_ALIKE = 6
_MOST_ROWS = 48


def error_facts(error: BaseException) -> dict[str, Any]:
    frames = [
        {
            "function": each.tb_frame.f_code.co_name,
            "file": each.tb_frame.f_code.co_filename,
            "line": each.tb_lineno,
            "is_own": is_own(each.tb_frame.f_code.co_filename),
        }
        for each in scripts_own(error.__traceback__)
    ]
    return {
        "type": type(error).__name__,
        "message": message_of(error)[:2000],
        "frames": frames[-60:],
    }


def settle_steps(trail: Trail, error: BaseException) -> None:
    """The steps that were not seen to end have raised this error, if it passed through them."""
    codes = {id(each.tb_frame.f_code) for each in scripts_own(error.__traceback__)}
    while trail.open:
        is_hooked = trail.open[-1].frame is not None
        trail.close(RAISED if is_hooked or id(trail.open[-1].function.code) in codes else UNSEEN)


def picture_at(error: BaseException) -> str | None:
    """Of what the innermost functions were working on."""
    frames = [each.tb_frame for each in reversed(scripts_own(error.__traceback__))]
    names = ((frame, frame.f_code.co_varnames[: frame.f_code.co_argcount]) for frame in frames)
    arguments = [frame.f_locals.get(name) for frame, some in names for name in some]
    own = (frame for frame in frames if is_own(frame.f_code.co_filename))
    return picture_of([*arguments, *(each for frame in own for each in frame.f_locals.values())])


def _signature(made: Any, with_sizes: bool = True) -> str:
    parts = [
        (each["key"], each["type"], each["dtype"], shape if with_sizes else len(shape))
        for each in fields(made)
        for shape in [each["shape"] or ()]
    ]
    return repr(parts)


def varied(trails: list[Trail], most: int = _MOST_ALIKE) -> list[Trail]:
    """A few of them, as different on the way as can be, to tell what may vary from what may not."""

    def way(trail: Trail) -> str:
        passed = (each for step in trail.steps for each in (*step.input, step.output))
        return "".join(_signature(each) for each in passed if type(each) is tuple)

    return list({way(each): each for each in trails[:64]}.values())[:most]


def _failed_key(error: BaseException, samples: list[Any]) -> Key | None:
    """The part of the samples that torch's own collate was working on."""
    parts = [dict(walk(each)) for each in samples[:8]]
    for entry in reversed(scripts_own(error.__traceback__)):
        frame = entry.tb_frame
        batch = frame.f_locals.get("batch")
        if frame.f_code.co_filename.endswith("/_utils/collate.py") and batch is not None:
            for key in parts[0] if len(batch) == len(samples) else ():
                if all(each.get(key, UNSEEN) is b for each, b in zip(parts, batch, strict=False)):
                    return key
    return None


def batch_facts(
    error: BaseException, samples: list[Any], trails: list[Trail], earlier: list[Trail]
) -> dict[str, Any]:
    """A few samples of each form in the batch, rarest first. `earlier` ones were collated."""
    groups: dict[str, list[Trail]] = collections.defaultdict(list)
    for trail in trails:
        groups[_signature(trail.sample)].append(trail)
    kinds = collections.Counter(_signature(each.sample, with_sizes=False) for each in trails)
    ordered = sorted(
        groups.values(), key=lambda g: (kinds[_signature(g[0].sample, with_sizes=False)], len(g))
    )
    values = dict(zip(map(id, trails), samples, strict=False))
    forms = [
        {
            "indices": [each.index for each in group[:16]],
            "count": len(group),
            "trails": [each.told() for each in dict.fromkeys([group[0], *varied(group)])],
            "picture": picture_of(v for _, v in walk(values.get(id(group[0])))) if at < 3 else None,
        }
        for at, group in enumerate(ordered)
        if at < _MOST_ROWS or at == len(ordered) - 1
    ]
    return {
        "forms": forms,
        "earlier": [each.told() for each in varied(earlier)],
        "earlier_count": len(earlier),
        "key": _failed_key(error, samples) if samples else None,
    }
