"""The structures of csrc/watcher/shared.h, field for field."""

import enum
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torchdbg import _native, cache
from torchdbg.process.torch_install import TorchInstall

LIBRARY = Path(_native.__file__).with_name("libtorchdbg_watcher.so")

_DTYPES = """
    float16 bfloat16 float32 float64 complex32 complex64 complex128
    bool uint8 int8 int16 int32 int64
"""
_SETUP = f"""
    storage_offset refcount autograd grad_fn coo_values argument_alias alias_is_write
    requires_grad requires_grad_mask {_DTYPES}
    record_name record_inputs record_outputs record_sequence record_forward_thread
    string_size list_items string_text complex_value
    tag_none tag_tensor tag_real tag_complex tag_integer tag_bool tag_string tag_list tag_device
    storage ndim sizes inline_dims numel dtype device custom_sizes custom_sizes_mask
    storage_data storage_bytes python_type python_type_name python_entry
    trace_limit
"""


def probe_all(torch: TorchInstall) -> dict[str, Any]:
    """All that the watcher must be told of this torch and its Python."""
    interpreter = torch.interpreter
    python = interpreter.remembered_probe("python", cache.file_identity(interpreter.path))
    entry = python["thread_frame"] if python["thread_cframe"] is None else python["thread_cframe"]
    return {**torch.probe("torch"), **torch.probe("record"), "python_entry": entry}


def setup_text(probed: Mapping[str, Any], folder: Path | None, trace_limit: int) -> str:
    """What torchdbg_watch() takes. `probed` has what `probe_all` gives."""
    numbers: dict[str, Any] = dict.fromkeys(["coo_values", *_DTYPES.split()], -1) | {**probed}
    numbers |= {each["name"]: code for code, each in probed["dtypes"].items()}
    for flag in "custom_sizes", "requires_grad":
        numbers[flag], numbers[f"{flag}_mask"] = probed[flag]
    numbers |= {"trace_limit": trace_limit}
    return " ".join([*(str(numbers[name]) for name in _SETUP.split()), str(folder or "")])


class Kind(enum.IntEnum):
    NONE, BOOL, INTEGER, REAL, COMPLEX, TENSOR, STRING, LIST, DEVICE, OTHER, NO_ROOM = range(11)


class Scope(enum.IntEnum):
    OPERATOR, BACKWARD, FUNCTION = range(3)


class Event(enum.IntFlag):
    NONE, START, END, BREAKPOINT, WATCH, ENDING, THROWN = 0, 1, 2, 4, 8, 16, 32
    NOT_FINITE = 64


class Op(enum.IntEnum):
    UNKNOWN, NONE, INTEGER, REAL, STRING, TUPLE, ARGUMENT, ABSENT, FIRST_TENSOR = range(9)
    HITS, MODULE, MODULE_TYPE, SHAPE, DTYPE, DEVICE, NUMEL, LENGTH, INDEX = range(9, 18)
    EQUAL, UNEQUAL, LESS, LESS_OR_EQUAL, IN, NOT_IN, STARTS_WITH, ENDS_WITH = range(18, 26)
    AND, OR, NOT, ADD, SUBTRACT, MULTIPLY, DIVIDE, REMAINDER = range(26, 34)


MOST_CALLS, MOST_VALUES, MOST_CHARACTERS, MOST_HITS = 256, 8192, 8192, 32
TALLY_SLOTS, COUNTERS, ARENA_SIZE = 8192, 4096, 1 << 20

VALUE = struct.Struct("<HHIq")
PLACE = struct.Struct("<QqQQQ")
CALL = struct.Struct("<4Q6I2Q")
THREAD_HEAD = struct.Struct(f"<5Q{MOST_HITS}q4Q")
NODE = struct.Struct("<IIq")
BREAKPOINT = struct.Struct("<q3Q")
WATCH = struct.Struct("<q4Q")
ORDERS = struct.Struct("<4Qq")
TALLY = struct.Struct("<3Q104s")

THREAD_VALUES = THREAD_HEAD.size + MOST_CALLS * CALL.size
THREAD_NAN_TEXT = THREAD_VALUES + MOST_VALUES * VALUE.size + MOST_CHARACTERS


class Control(enum.IntEnum):
    """Offsets in torchdbg_control."""

    ORDERS, IS_RETIRED, STEP_THREAD, STEP_EVENTS, STEP_DEPTH, THREADS, TALLY = range(0, 56, 8)
    IS_LEFT_OUT, CALLS = 56, 64
    ARENA = 64 + 8 * COUNTERS


def as_real(bits: int) -> float:
    return float(struct.unpack("<d", struct.pack("<q", bits))[0])


def as_bits(real: float) -> int:
    return int(struct.unpack("<q", struct.pack("<d", real))[0])
