"""Where one build of CPython keeps things, as `agent/probe_python.py` found it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from torchdbg.errors import TorchdbgError


@dataclass(frozen=True)
class PythonLayout:
    """Numbers are offsets in bytes. None stands for a field that this build does not have."""

    type: int
    size: int

    int_tagged: bool  # The size word holds `digits << 3 | sign`, not a signed count.
    int_bits: int  # Bits in a digit.
    int_digits: int
    float_value: int
    complex_value: int
    bytes_data: int

    str_length: int
    str_kind_bit: int  # These three count bits from the start of the object.
    str_compact_bit: int
    str_ascii_bit: int
    str_ascii_data: int
    str_compact_data: int
    str_data_pointer: int

    tuple_items: int
    list_items: int
    set_used: int
    set_mask: int
    set_table: int
    odict_first: int
    odict_next: int

    dict_used: int
    dict_keys: int
    dict_values: int
    keys_size: int
    keys_size_is_log2: bool
    keys_kind: int | None  # A byte; entries have no hash unless it is zero.
    keys_count: int
    keys_indices: int

    # An instance may have bare values in place of a dict, with the keys kept by its type.
    managed_dict: int | None
    values_pointer: int | None
    values_tag: int | None  # What to add to that pointer; if 1, it shares a word with the dict.
    values_inline: bool  # The values follow the object instead.
    values_items: int
    values_order: Literal["keys", "before", "after"]  # Where the order of insertion is kept.

    type_name: int
    type_qualname: int
    type_flags: int
    type_basicsize: int
    type_itemsize: int
    type_dictoffset: int
    type_mro: int
    type_dict: int
    type_getattro: int
    type_descr_get: int
    type_descr_set: int
    type_shared_keys: int
    builtin_names: Mapping[str, str]  # The attributes of types whose dict is kept elsewhere.

    member_definition: int
    getter_index: int
    cell_value: int
    function_qualname: int
    method_function: int
    builtin_definition: int

    code_file: int
    code_name: int
    code_first_line: int
    code_flags: int
    code_lines: int
    code_has_columns: bool
    code_names: Sequence[int]  # One tuple, or three: locals, cells and free variables.
    code_kinds: int | None
    code_start: int | None  # If None, a frame's position is an index, not a pointer.
    code_first_traceable: int | None

    frame_previous: int
    frame_code: int
    frame_globals: int
    frame_builtins: int
    frame_locals: int
    frame_slots: int
    frame_position: int
    frame_owner: int | None
    has_shims: bool  # Each call of the evaluator links in a frame that lives on the C stack.

    runtime_interpreters: int
    interpreter_next: int
    interpreter_threads: int
    thread_next: int
    thread_ident: int
    thread_frame: int | None
    thread_cframe: int | None
    cframe_previous: int | None
    cframe_frame: int | None

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> PythonLayout:
        """From the probe's output, already parsed."""
        try:
            return cls(**data)
        except TypeError as error:
            raise TorchdbgError(f"not a Python layout from this torchdbg: {error}") from None
