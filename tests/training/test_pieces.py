import numpy as np
import torch

from privguard.data.texts import PADDING
from privguard.training.pieces import forward, pieces


def test_every_text_is_in_one_piece_whole_and_with_little_padding():
    lengths = np.random.default_rng(0).geometric(0.03, 500)
    places = torch.arange(lengths.max() + 1)
    tokens = torch.where(places < torch.tensor(lengths)[:, None], places + 1, PADDING)
    assert sum(piece.numel() for _, piece in pieces(tokens, 500)) < 1.5 * lengths.sum() < tokens.numel() / 3
    assert sum(piece.numel() for _, piece in pieces(tokens, 500, pads=False)) == lengths.sum()
    totals = forward(lambda piece: piece.clamp(min=0).sum(dim=1, keepdim=True), tokens)
    np.testing.assert_array_equal(totals[:, 0], lengths * (lengths + 1) // 2)


def test_a_texts_padding_owes_nothing_to_the_other_texts():
    lengths = torch.tensor(np.random.default_rng(0).geometric(0.01, 200))
    tokens = torch.where(torch.arange(lengths.max() + 1) < lengths[:, None], 7, PADDING)
    for rows, piece in pieces(tokens, 16):
        for row in rows:
            [(_, alone)] = pieces(tokens[row, None, : lengths[row] + 1], 16)
            assert alone.shape[1] == piece.shape[1]


def test_a_users_own_padding_is_kept():
    tokens = torch.tensor([[4, 2, -1, -1], [3, 0, 0, -100]])
    assert [piece.shape for _, piece in pieces(tokens, 1)] == [(1, 4), (1, 4)]
