"""A tokenizer's chat template, and where in its text the assistant speaks.

Few templates mark those places, and many write a turn differently once another follows it. So a
chat is written a second time with a marker for each answer, and the two texts are compared.
"""

import re
from datetime import date
from functools import partial
from itertools import takewhile
from typing import Any

import tokenizers

from shardmill.base.errors import ShardmillError
from shardmill.readers.tables.model_text import ASSISTANT, USER, Message

_TODAY = date(2024, 7, 26)
"""For templates that write the date, so that a build gives the same bytes on every day."""
_MARKER = "shardmillanswer"


class ChatError(Exception):
    """Why a chat cannot be written."""


class ChatTemplate:
    """Safe to share among threads."""

    def __init__(self, loaded: Any) -> None:
        """`loaded` is a transformers tokenizer that has a template and a `tokenizers` backend."""
        template = _on_one_day(loaded.get_chat_template())
        self._apply = partial(loaded.apply_chat_template, chat_template=template, tokenize=False)
        self.backend: Any = tokenizers.Tokenizer.from_str(loaded.backend_tokenizer.to_str())
        """Gives offsets that include spaces, which a post-processor may trim."""
        self.backend.post_processor = None
        self.backend.no_truncation()
        self.backend.no_padding()
        tokens = (token.content for token in loaded.added_tokens_decoder.values())
        added = sorted(filter(str.strip, tokens), key=len, reverse=True)
        self._end_token = re.compile(rf"\s*(?:{'|'.join(map(re.escape, added)) or '(?!)'})")

        question = [{"role": USER, "content": "Hello"}]
        try:
            asked = self._text(question)
            prompt = self._text(question, add_generation_prompt=True)
            answered = self._text([*question, {"role": ASSISTANT, "content": _MARKER}])
        except ChatError as error:
            raise ShardmillError(f"The simplest chat {error}") from error
        before, _, self._closing = answered.partition(_MARKER)
        self._header = len(prompt) - len(asked) if prompt.startswith(asked) else 0
        has_header = self._header and before.startswith(prompt)
        opening = before.removeprefix(prompt) if has_header else ""
        self._opening = opening if opening.strip() else ""
        """What the template puts before an answer for the model to write: an empty thought."""

    def write(self, messages: list[Message]) -> tuple[str, list[tuple[int, int]]]:
        """A chat's text, and the characters of each answer to learn, with its end of turn."""
        learnt = [m["role"] == ASSISTANT and m.get("weight") != 0 for m in messages]
        if not any(learnt):
            return "", []
        text, marker = self._text(messages), _MARKER
        while marker in text:
            marker += marker
        blank = {"role": ASSISTANT, "content": marker}
        pairs = list(zip(messages, learnt, strict=True))
        outline = self._text([blank if learn else m for m, learn in pairs])
        first, *parts = outline.split(marker)
        answers = [message["content"] for message, learn in pairs if learn]
        # Some templates write a tool's result inside the turn that calls it.
        results = (message["content"] for message in messages if message["role"] == "tool")
        if len(parts) != len(answers) or any(x in text and x not in outline for x in results):
            raise _lost()
        before, at, spans = first.removesuffix(self._opening), 0, []
        for number, (answer, part) in enumerate(zip(answers, parts, strict=True)):
            if not text.startswith(certain := self._certain(before), at):
                raise _lost()
            start = at + len(certain)
            start += _shared(before[start - at :], text[start : at + len(before)])
            closing = part[: self._closing_size(part)]
            before = part[len(closing) :].removesuffix(self._opening)
            if number == len(answers) - 1:
                at = len(text) - len(before) if text.endswith(before) else -1
            else:
                at = _end(text, start, [answer, answer.strip()], closing, self._certain(before))
            if at < start:
                raise _lost()
            spans.append((start, at))
        return text, spans

    def _certain(self, before: str) -> str:
        """What comes before an answer, less the header: that may change with the answer."""
        return before[: max(len(before) - self._header, 0)].rstrip()

    def _closing_size(self, after: str) -> int:
        """How much of what follows an answer ends its turn."""
        if self._end_token.match(self._closing) and (token := self._end_token.match(after)):
            return token.end()
        return _shared(after, self._closing.rstrip() or self._closing)

    def _text(self, messages: list[Message], **options: Any) -> str:
        try:
            return str(self._apply(messages, **options))
        except Exception as error:  # A template may raise anything.
            raise ChatError(
                f"is refused by the tokenizer's template: {error}. Correct the chat, or choose "
                "another tokenizer."
            ) from error


def _on_one_day(template: str) -> str:
    """A template whose `strftime_now` gives `_TODAY`. transformers passes it no function."""
    dates = {f"%{code}": _TODAY.strftime(f"%{code}") for code in "YymdbBaAjHIMSpZz"}
    dates |= {"%F": _TODAY.isoformat(), "%e": dates["%d"], "%-d": dates["%d"]}
    filters = "".join(f" | replace({code!r}, {value!r})" for code, value in dates.items())
    macro = "{% macro strftime_now(form) %}{{ form" + filters + " }}{% endmacro %}\n"
    return macro + template if "strftime_now" in template else template


def _end(text: str, start: int, answers: list[str], closing: str, following: str) -> int:
    """Where an answer's turn ends, or -1. A search comes last: an answer may quote the chat."""
    for answer in answers:
        if text.startswith(answer + closing + following, start):
            return start + len(answer + closing)
    if (found := text.find(closing + following, start)) >= 0 and closing + following:
        return found + len(closing)
    return text.find(following, start) if following else -1


def _shared(a: str, b: str) -> int:
    """The characters with which both texts start."""
    return sum(takewhile(bool, map(str.__eq__, a, b)))


def _lost() -> ChatError:
    return ChatError(
        "has answers that cannot be found in the text that the tokenizer's template makes of it. "
        "Remove the chat, or choose another tokenizer."
    )
