import pytest
import torch

from privguard.training.language.dropout import SeededDropout


def test_it_drops_at_the_rate_and_follows_its_own_generator_alone():
    layer, before = torch.nn.Dropout(0.2), torch.get_rng_state()

    def dropped(seed):
        with SeededDropout(torch.Generator().manual_seed(seed)):
            return layer(torch.ones(20_000))

    assert dropped(0).equal(dropped(0)) and not dropped(0).equal(dropped(1))
    assert [float((dropped(0) == 0).float().mean()), float(dropped(0).mean())] == pytest.approx([0.2, 1], abs=0.015)
    assert torch.get_rng_state().equal(before)
    layer.eval()
    assert dropped(0).eq(1).all()
