"""How a model that the user trained read its texts. Shown another reading, it would not know its members."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from privguard.data import Dataset
from privguard.data.conversations import is_chat
from privguard.data.encoding.sketch import sample
from privguard.data.tokens import REPLY, SCORED, has, ids_of
from privguard.models.base import Predictor
from privguard.models.language.reading import Reading
from privguard.tasks.language import TokenScores
from privguard.training.language.causal import CausalModel

_SAMPLE = 32  # members
_OPENING = 120  # letters of each, which are compared in each case
_CLEARLY = 3  # standard errors
_ENDING_GAIN = 0.5  # in nats, on the end-of-text token of a model that trained on it
_PROMPT_GAIN = 0.5  # of that on the replies, for a model that trained on its prompts too
_CLEAR_GAIN = 0.3  # in nats on the prompts, which is enough however easy the replies were
_LONGER_SAMPLE = 128  # texts of each side
_LEAST_GAP, _MORE_GAP = 5, 2  # in standard errors, for another length


@dataclass(frozen=True, eq=False)
class Variants:
    """Each step gives the reading that the target fits best, and notes on what it changed."""

    target: CausalModel
    public: CausalModel
    dataset: Dataset
    member: np.ndarray

    def best(self, reading: Reading) -> tuple[Reading, list[str]]:
        """But for its length."""
        few = self.dataset.take(sample(self.member, _SAMPLE))
        changes = dict(self._spelling(reading, few))
        respelled = replace(reading, form=reading.form.model_copy(update=changes))
        changes |= self._loss(respelled, few)
        notes = {
            "letters": f"The model fits its members better in {changes.get('letters')}, so they are read so.",
            "separator": f"The model fits its members better with {changes.get('separator')!r} after the prompt.",
            "loss_on": f"By what it learned of the prompts, the model trained with --loss-on {changes.get('loss_on')}.",
        }
        said = [notes[name] for name in changes if name in notes]
        return replace(reading, form=reading.form.model_copy(update=changes)), said

    def _spelling(self, reading: Reading, few: Dataset) -> Iterator[tuple[str, Any]]:
        """By the model's likelihood of the same openings, each of which is read whole. It may not know the prompts."""
        whole = replace(
            reading, limit=max(reading.limit, _OPENING), form=reading.form.model_copy(update={"ends": False})
        )
        openings = few.features.copy()
        if not is_chat(few.text):
            openings[few.text] = openings[few.text].str[:_OPENING]
        if few.prompt:
            openings[few.prompt] = openings[few.prompt].str[-_OPENING:]

        def likelihoods(**form: Any) -> np.ndarray:
            tokens = replace(whole, form=whole.form.model_copy(update=form | {"loss_on": "replies"}))
            return np.asarray(_log_probabilities(self.target, tokens(replace(few, features=openings))).sum(axis=1))

        given = likelihoods()
        for name, values in {"letters": ("lower case", "upper case"), "separator": ("", " ", "\n\n")}.items():
            tried = values if name == "letters" or few.prompt else ()
            gains = {value: likelihoods(**{name: value}) - given for value in tried}
            better = [value for value in gains if gains[value].mean() > _CLEARLY * _error(gains[value])]
            if better:
                yield name, max(better, key=lambda value: gains[value].mean())

    def _loss(self, reading: Reading, few: Dataset) -> Iterator[tuple[str, Any]]:
        """By what the model gained on each kind of token."""
        whole = replace(reading, form=reading.form.model_copy(update={"loss_on": "all"}))
        tokens = whole(few)
        gain, scored = self._gain(tokens), has(tokens, SCORED)
        is_end = scored & (ids_of(tokens) == reading.tokenizer.eos_token_id)
        if not is_chat(few.text) and not (is_end.any() and gain[is_end].mean() > _ENDING_GAIN):
            yield "ends", False
        replies, prompts = scored & ~is_end & has(tokens, REPLY), scored & ~has(tokens, REPLY)
        if reading.form.loss_on is None and (few.prompt or is_chat(few.text)) and prompts.any() and replies.any():
            takes_all = gain[prompts].mean() > np.clip(_PROMPT_GAIN * gain[replies].mean(), 0, _CLEAR_GAIN)
            every = whole(self.dataset)
            takes_all = takes_all or self._tells_members(np.where(has(every, REPLY), every & ~SCORED, every))
            if takes_all != is_chat(few.text):
                yield "loss_on", "all" if takes_all else "replies"

    def _gain(self, tokens: np.ndarray) -> np.ndarray:
        return np.asarray(_log_probabilities(self.target, tokens) - _log_probabilities(self.public, tokens))

    def knows_more(self, reading: Reading, most: int) -> bool:
        """Whether it tells its members from the others by the tokens that the reading cuts off."""
        if reading.limit >= most:
            return False
        tokens = replace(reading, limit=min(2 * reading.limit, most))(self.dataset)
        tokens[:, : reading.limit] &= ~SCORED
        return self._tells_members(tokens)

    def _tells_members(self, tokens: np.ndarray) -> bool:
        """Whether it does so clearly, by the scored tokens [record, token] alone."""
        counts = has(tokens, SCORED).any(axis=1)
        rows = np.r_[sample(counts & self.member, _LONGER_SAMPLE), sample(counts & ~self.member, _LONGER_SAMPLE)]
        gaps = _gaps(self._gain(tokens[rows]), has(tokens[rows], SCORED), self.member[rows]) if len(rows) else [0]
        return bool(gaps[-1] > _CLEARLY)


def best_length(predictor: Predictor, inputs: np.ndarray, member: np.ndarray, is_open: bool) -> int | None:
    """One at which it tells its members from the others clearly better. If the length `is_open`, any better one."""
    tokens = TokenScores.of(predictor.scores(inputs))
    gaps = _gaps(tokens.gain, tokens.trained, member)
    is_better = gaps.max() > max(_LEAST_GAP, gaps[-1] + (0 if is_open else _MORE_GAP))
    later = _gaps(tokens.gain[:, ::-1], tokens.trained[:, ::-1], member)[::-1]
    is_spare = (np.arange(len(gaps)) > gaps.argmax()) & (later < _MORE_GAP)  # no token that shows members is cut
    return int(is_spare.argmax()) if is_better and is_spare.any() else None


def _log_probabilities(model: CausalModel, tokens: np.ndarray) -> np.ndarray:
    return model.predictions(torch.from_numpy(tokens))[0].numpy()


def _error(values: np.ndarray) -> float:
    return float(values.std() / np.sqrt(len(values)))


def _gaps(gain: np.ndarray, scored: np.ndarray, member: np.ndarray) -> np.ndarray:
    """[length]: how much less the members lose against the public model up to there, in standard errors."""
    if min(member.sum(), (~member).sum()) < 2:
        return np.zeros(gain.shape[1])
    losses = np.minimum(gain, 0)
    usual = losses.sum(axis=0) / np.maximum(scored.sum(axis=0), 1)
    totals = (losses - usual * scored).cumsum(axis=1)
    error = totals.std(axis=0) * np.sqrt(1 / member.sum() + 1 / (~member).sum())
    return np.asarray((totals[member].mean(axis=0) - totals[~member].mean(axis=0)) / np.maximum(error, 1e-12))
