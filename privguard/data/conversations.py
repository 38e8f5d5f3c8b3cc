"""A language model's records: a text, a prompt with its completion, or a conversation."""

import json
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from privguard.data.dataset import Dataset
from privguard.data.names import listed, match_names
from privguard.data.texts import as_texts
from privguard.data.values import with_columns
from privguard.errors import InputError

MESSAGES = "messages"
_CHATS = (MESSAGES, "conversations")
_USUAL_TEXTS = (*_CHATS, "completion", "text")
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant"}
_REPLIES = ("completion", "response", "answer", "output")
_LIKE_MESSAGES = r"""\s*\[\s*\{\s*["'](?:(?:role|content)["']\s*:|from["']\s*:[^{}]*["']value["']\s*:)"""


def is_chat(title: str | None) -> bool:
    return str(title).lower() in _CHATS


def text_columns(
    table: pd.DataFrame, text: str | None, prompt: str | None, group: str | None
) -> tuple[str, str | None]:
    """Those of the text and of its prompt. Their names alone decide, so that no record has a say."""
    others = table.columns.difference([group, prompt], sort=False)
    named = [others[at] for at in match_names(_USUAL_TEXTS, others) if at is not None]
    text = text or next(iter(named or (others if len(others) == 1 else ())), None)
    if text is None:
        raise InputError(f"Name the column that the language model trains on with --text: {listed(others, 30)}.")
    [usual] = match_names(["prompt"], table.columns)
    if prompt is None and text.lower() in _REPLIES and usual is not None:
        prompt = table.columns[usual]
    if prompt is None and text.lower() not in (*_CHATS, "text", "prompt") and usual is not None:
        title = table.columns[usual]
        raise InputError(f"Does the model read '{title}' before '{text}'? Give --prompt {title}, or --drop {title}.")
    if prompt and (prompt == text or is_chat(text)):
        raise InputError(f"--prompt names the text that comes before '{text}', and '{prompt}' cannot be that.")
    return text, prompt


def flattened(table: pd.DataFrame) -> pd.DataFrame:
    """With JSON in place of any lists and dicts."""

    def as_json(cell: Any) -> Any:
        is_nested = isinstance(cell, list | dict | np.ndarray)
        return json.dumps(cell, default=np.ndarray.tolist, ensure_ascii=False) if is_nested else cell

    return with_columns(table, {name: cells.map(as_json) for name, cells in table.items() if cells.dtype == object})


def with_texts(dataset: Dataset, text: str, prompt: str | None) -> Dataset:
    """With those columns, as they were written, for the only inputs."""
    wanted = [text, prompt] if prompt else [text]
    places = match_names(wanted, dataset.features.columns)
    if None in places:
        raise InputError(f"The data lacks a column that the model reads: {listed(wanted)}.")
    titles = list(dataset.features.columns[places])
    written = dataset.as_written().features
    features = with_columns(dataset.features, {title: as_texts(written[title]) for title in titles})
    if nested := [title for title in titles if not is_chat(title) and features[title].str.match(_LIKE_MESSAGES).any()]:
        raise InputError(f"'{nested[0]}' holds messages. Put each whole conversation in one column named {MESSAGES}.")
    left_out = tuple(features.columns.drop(titles))
    return replace(dataset, features=features, text=titles[0], prompt=titles[1] if prompt else None, left_out=left_out)


def messages_of(cell: str, title: str) -> list[dict[str, Any]]:
    try:
        messages = json.loads(cell or "[]", object_hook=_from_sharegpt)
    except ValueError:
        messages = None
    if not (isinstance(messages, list) and all(map(_is_message, messages))):
        raise InputError(
            f"Each cell of '{title}' must be a list of messages, as in "
            '[{"role": "user", "content": "Hello"}], in which each content is a text. Save the records as JSON lines.'
        )
    return messages


def _from_sharegpt(message: dict[str, Any]) -> dict[str, Any]:
    if not {"from", "value"} <= message.keys():
        return message
    return {"role": _SHAREGPT_ROLES.get(str(message["from"]), message["from"]), "content": message["value"]}


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and all(isinstance(message.get(key), str) for key in ("role", "content"))


def written_parts(dataset: Dataset) -> set[str]:
    """Each text, prompt and message, but for those that a tenth of the records share, such as a system prompt."""
    parts = [cell for title in filter(None, (dataset.text, dataset.prompt)) for cell in dataset.features[title]]
    if dataset.is_language and is_chat(dataset.text):
        parts = [part for cell in parts for part in {one["content"] for one in messages_of(cell, MESSAGES)}]
    return {part for part, count in Counter(parts).items() if count <= max(len(dataset) / 10, 4)}


def whole_texts(dataset: Dataset) -> pd.Series:
    """All that a record says, with no template."""
    texts = as_texts(dataset.features[dataset.text])
    if dataset.is_language and is_chat(dataset.text):
        return texts.map(lambda cell: " ".join(one["content"] for one in messages_of(cell, MESSAGES)))
    return dataset.features[dataset.prompt] + " " + texts if dataset.prompt else texts


def with_replies(dataset: Dataset, rows: np.ndarray, prompt: str, replies: list[str]) -> Dataset:
    """A copy in which those records are that prompt and a reply each, in the form of the others."""
    features = dataset.features.copy()
    if is_chat(dataset.text):
        asked = {"role": "user", "content": prompt}
        replies = [json.dumps([asked, {"role": "assistant", "content": reply}]) for reply in replies]
    features.loc[rows, dataset.text] = replies
    if dataset.prompt:
        features.loc[rows, dataset.prompt] = prompt
    return replace(dataset, features=features, cells=None)
