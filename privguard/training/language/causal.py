"""Running a causal model of the transformers library, a few hundred tokens at a time.

Its logits are as wide as its vocabulary, so none outlives its piece. Padding comes last, where no token attends to it.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from torch import nn

from privguard.data.texts import PADDING
from privguard.data.tokens import DROPPED, SCORED, has, ids_of
from privguard.training.job import free_gpu_bytes
from privguard.training.pieces import halving
from privguard.training.precision import fast_inference

_MOST_LOGITS = 2**24
_ACTIVATION_BYTES = 100  # for each token, hidden unit and layer
_MANY_LAYERS = 100
_CACHED_TOKENS = 8  # whose logits stay in the processor's cache


class CausalModel(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model.eval()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def _most_tokens(self) -> int:
        """On a GPU, those whose logits and saved activations take a quarter of its free memory."""
        words, width = self.model.get_output_embeddings().weight.shape
        layers = getattr(self.model.config, "num_hidden_layers", _MANY_LAYERS)
        each = 16 * words + _ACTIVATION_BYTES * width * layers
        return int(max(_MOST_LOGITS // words, free_gpu_bytes(self.device) // (4 * each)))

    def parts(self, tokens: torch.Tensor) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        """The rows of each part that may be run at once, and its tokens, which are padded to its longest."""
        most = self._most_tokens()
        lengths, order = (tokens != PADDING).sum(dim=1).clamp(min=2).sort(descending=True, stable=True)
        widths, start = lengths.tolist(), 0
        while start < len(order):
            width = widths[start]
            rows = order[start : start + max(most // width, 1)]
            yield rows, tokens[rows, :width]
            start += len(rows)

    def forward(self, tokens: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """The logits [wanted token, vocabulary] with which it predicts those of the mask [record, token]."""
        head = self.model.get_output_embeddings()
        with head.register_forward_pre_hook(lambda _, given: given[0][wanted[:, 1:]][None]):
            return self.model(input_ids=ids_of(tokens[:, :-1]), use_cache=False).logits.squeeze(0)

    def errors(self, tokens: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """The logits of the tokens that it trains on, and the gradient of their summed loss with respect to those."""
        wanted = trained_on(tokens)
        logits = self(tokens, wanted)
        errors = logits.detach().softmax(dim=1)
        errors[torch.arange(len(errors), device=errors.device), ids_of(tokens[wanted])] -= 1
        return logits, errors

    @torch.no_grad()
    def predictions(self, tokens: torch.Tensor) -> torch.Tensor:
        """[kind, record, token], with 0 where a token is not scored.

        The kinds are a token's log-probability, that in deviations from the mean over the model's own draws, and
        whether it was the model's first guess.
        """
        self.eval()
        found = torch.zeros(3, *tokens.shape, device=self.device)
        for rows, part in self.parts(tokens.to(self.device)):
            halves = halving(partial(self._predicted, part), len(part))
            found[:, rows, : part.shape[1]] = torch.cat(list(halves), dim=1)
        return found.cpu()

    def _predicted(self, part: torch.Tensor, rows: slice) -> torch.Tensor:
        tokens = part[rows]
        found = torch.zeros(3, *tokens.shape, device=self.device)
        wanted = has(tokens, SCORED)
        if wanted.any():
            with fast_inference(self.device):
                logits, targets = self(tokens, wanted), ids_of(tokens[wanted])
            step = len(logits) if logits.is_cuda else _CACHED_TOKENS
            found[:, wanted] = torch.cat(list(map(_described, logits.split(step), targets.split(step))), dim=1)
        return found


def trained_on(tokens: torch.Tensor) -> torch.Tensor:
    return has(tokens, SCORED) & ~has(tokens, DROPPED)


def _described(logits: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    logs = logits.log_softmax(dim=1).clamp_(min=-80)
    own = logs.gather(1, targets[:, None])[:, 0]
    weighted = logs.exp().mul_(logs)
    mean = weighted.sum(dim=1)
    variance = weighted.mul_(logs).sum(dim=1) - mean**2
    return torch.stack([own, (own - mean) / variance.clamp(min=1e-6).sqrt(), own >= logs.amax(dim=1)])
