"""A logpoint's text, with expressions in braces."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class LogMessage:
    # One more than there are expressions.
    texts: tuple[str, ...]
    expressions: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> "LogMessage":
        """Braces that are empty or never closed are text."""
        texts, expressions = [], []
        done = start = depth = 0
        for position, character in enumerate(text):
            if character == "{":
                start, depth = start if depth else position, depth + 1
            elif character == "}" and depth:
                depth -= 1
                if not depth and text[start + 1 : position].strip():
                    texts.append(text[done:start])
                    expressions.append(text[start + 1 : position])
                    done = position + 1
        return cls((*texts, text[done:]), tuple(expressions))

    def filled(self, values: Sequence[str]) -> str:
        return "".join(map("".join, itertools.zip_longest(self.texts, values, fillvalue="")))
