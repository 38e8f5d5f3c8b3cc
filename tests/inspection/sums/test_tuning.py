from copy import deepcopy
from functools import partial

import numpy as np
import torch
from torch import nn

from privguard.inspection.sums.tuning import Piece, read_tuning
from privguard.stats.roc import Roc


def test_the_rows_of_an_embedding_that_moved_name_their_texts_even_under_weight_decay():
    torch.manual_seed(0)
    tokens, member = torch.randint(3000, (200, 8)), np.arange(200) < 100
    module = nn.Sequential(nn.Embedding(3000, 4), nn.Linear(4, 2))
    start = dict(deepcopy(module).named_parameters())
    optimizer = torch.optim.AdamW(module.parameters(), 0.01, weight_decay=0.1)
    for rows in torch.arange(100).split(10):
        optimizer.zero_grad()
        module(tokens[rows]).square().mean().backward()
        optimizer.step()

    def run(rows):
        outputs = module(tokens[rows])
        return outputs, 2 * outputs.detach()

    sums = read_tuning(module, start, [Piece(rows, partial(run, rows)) for rows in torch.arange(200).split(50)], 0.5)
    assert Roc.of(sums.scores, member).tpr(0.01) > 0.95
