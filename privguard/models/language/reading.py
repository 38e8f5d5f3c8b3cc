"""From a language model's records to its tokens. Each record is read by itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from privguard.data import Dataset
from privguard.data.conversations import is_chat, messages_of
from privguard.data.tokens import IDENTIFIER, IDENTIFYING, REPLY, SCORED, padded
from privguard.errors import InputError, blame
from privguard.report.schema import TextForm

Span = tuple[int, int]  # of letters
_TEXTS_AT_ONCE = 1024
_LEAST_WIDTH = 48  # so that a canary fits beside short texts
_CASES: dict[str, Callable[[str], str]] = {"as written": str, "lower case": str.lower, "upper case": str.upper}


@dataclass(frozen=True, eq=False)
class Reading:
    tokenizer: Any  # the model's own
    limit: int  # of tokens
    form: TextForm

    def __call__(self, dataset: Dataset) -> np.ndarray:
        """[record, token]"""
        is_conversation = is_chat(dataset.text)
        if is_conversation and not self.tokenizer.chat_template:
            raise InputError(
                "The records are conversations, and the model's tokenizer has no chat template. Save the tokenizer "
                "that it was trained with beside it, start from a model that has one, or give the texts as --text."
            )
        written = self._conversations(dataset) if is_conversation else self._completions(dataset)
        rows = []
        for start in range(0, len(written), _TEXTS_AT_ONCE):
            texts, replies = zip(*written[start : start + _TEXTS_AT_ONCE], strict=True)
            options = {"truncation": True, "max_length": self.limit, "add_special_tokens": not is_conversation}
            encoded = self.tokenizer(list(texts), return_offsets_mapping=True, **options)
            for parts in zip(texts, replies, encoded["input_ids"], encoded["offset_mapping"], strict=True):
                rows.append(self._flagged(*parts, is_conversation))
        return padded(rows, min(self.limit, _LEAST_WIDTH))

    def _completions(self, dataset: Dataset) -> list[tuple[str, list[Span]]]:
        cased, texts = _CASES[self.form.letters], dataset.features[dataset.text]
        prompts = dataset.features[dataset.prompt] if dataset.prompt else [""] * len(texts)
        written = []
        for prompt, text in zip(map(cased, prompts), map(cased, texts), strict=True):
            is_joined = not prompt or prompt[-1].isspace() or text[:1].isspace()
            opening = prompt if is_joined else prompt + self.form.separator
            written.append((opening + text, [(len(opening), len(opening + text))]))
        return written

    def _conversations(self, dataset: Dataset) -> list[tuple[str, list[Span]]]:
        cased = _CASES[self.form.letters]
        written = []
        for cell in dataset.features[dataset.text]:
            messages = [one | {"content": cased(one["content"])} for one in messages_of(cell, str(dataset.text))]
            with blame("The model's chat template does not take these messages"):
                text = self.tokenizer.apply_chat_template(messages, tokenize=False) if messages else ""
            written.append((text, _replies(text, messages)))
        return written

    def _flagged(self, text: str, replies: list[Span], ids: list[int], offsets: list[Span], chat: bool) -> np.ndarray:
        starts, stops = np.array(offsets, np.int64).reshape(-1, 2).T

        def within(spans: list[Span]) -> np.ndarray:
            bounds = np.array(spans, np.int64).reshape(-1, 2)
            return np.asarray(((starts[:, None] < bounds[:, 1]) & (stops[:, None] > bounds[:, 0])).any(axis=1))

        identifiers = [found.span() for found in IDENTIFIER.finditer(text, 0, stops.max(initial=0) + 64)]
        tokens = np.array(ids, np.int64) | REPLY * within(replies) | IDENTIFYING * within(identifiers)
        end = self.tokenizer.eos_token_id
        if self.form.ends and not chat and end is not None and len(ids) < self.limit and ids[-1:] != [end]:
            tokens = np.append(tokens, end | REPLY)
        is_scored = (tokens & REPLY != 0) | (self.form.loss_on == "all" if self.form.loss_on else chat)
        is_scored[:1] = False  # nothing predicts it
        return np.asarray(tokens | SCORED * is_scored)


def _replies(text: str, messages: list[dict[str, Any]]) -> list[Span]:
    """Each of an assistant's messages, with the mark that ends it. A template that rewrites one makes all count."""
    spans, stop = [], 0
    for message in messages:
        content = message["content"].strip()
        start = text.find(content, stop)
        if start < 0:
            return [(0, len(text))]
        stop = start + len(content)
        spans += [(start, stop + 1)] if message["role"] == "assistant" else []
    return spans
