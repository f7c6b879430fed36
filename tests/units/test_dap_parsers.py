import pytest
from hypothesis import given
from hypothesis import strategies as st

from torchdbg.dap.log_message import LogMessage
from torchdbg.dap.wire import Decoder, Malformed, encode
from torchdbg.errors import UsageError
from torchdbg.session.breakpoints import HitRule

values = st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=5)
messages = st.dictionaries(st.text(), values, max_size=4)


@given(st.lists(messages, max_size=4), st.integers(1, 50))
def test_messages_come_whole_however_they_are_cut(sent, size):
    data, decoder = b"".join(map(encode, sent)), Decoder()
    pieces = (data[start : start + size] for start in range(0, len(data), size))
    assert [each for piece in pieces for each in decoder.feed(piece)] == sent


@given(st.binary() | st.text("\r\n:C 1").map(str.encode), messages)
def test_a_message_after_noise_is_found(noise, message):
    *before, last = Decoder().feed(noise + encode(message))
    assert last == message
    assert all(isinstance(each, Malformed) for each in before)


@given(st.text("{} ab"))
def test_a_log_message_loses_no_text(text):
    message = LogMessage.parse(text)
    assert message.filled([f"{{{each}}}" for each in message.expressions]) == text
    assert all(each.strip() and each.count("{") == each.count("}") for each in message.expressions)


@pytest.mark.parametrize(
    ("text", "hits"),
    [
        ("3", [3]),
        ("= 3", [3]),
        ("==3", [3]),
        (">4", [5, 6]),
        (">= 5", [5, 6]),
        ("<2", [1]),
        ("%3", [3, 6]),
    ],
)
def test_hit_rules(text, hits):
    assert list(filter(HitRule.parse(text).admits, range(1, 7))) == hits


@pytest.mark.parametrize("text", ["", "% 0", "-1", "> x", "=> 2", "9" * 5000])
def test_what_is_no_hit_rule(text):
    with pytest.raises(UsageError, match="not a hit count"):
        HitRule.parse(text)
