import pytest
import torch

from privguard.training.compression import Compression


def compressed(**settings):
    generator = torch.Generator().manual_seed(0)
    changes = [torch.randn(3, *shape, generator=generator) for shape in [(50, 40), (50,)]]
    for change in changes:
        change[0] *= 1e-3
    generators = [torch.Generator().manual_seed(seed) for seed in range(3)]
    return changes, Compression(**settings).apply(changes, generators)


def whole(changes):
    return torch.cat([change.flatten(1) for change in changes], dim=1)


def test_the_whole_change_is_clipped_and_a_small_one_is_left():
    before, after = map(whole, compressed(clip=2))
    torch.testing.assert_close(after[0], before[0])
    torch.testing.assert_close(after[1:], 2 * before[1:] / before[1:].norm(dim=1, keepdim=True))


def test_noise_is_in_clips_and_differs_between_updates():
    noise = whole(compressed(clip=2, noise=0.25)[1]) - whole(compressed(clip=2)[1])
    assert noise.std(dim=1).tolist() == pytest.approx([0.5] * 3, rel=0.05)
    assert noise.corrcoef().triu(1).abs().max() < 0.1


def test_sparsifying_keeps_the_largest_changes_of_each_tensor():
    for before, after in zip(*compressed(keep=0.1), strict=True):
        for given, kept in zip(before.flatten(1), after.flatten(1), strict=True):
            least = given.abs().sort().values[-len(given) // 10]
            assert torch.equal(kept, given * (given.abs() >= least))


@pytest.mark.parametrize("bits", [1, 2, 4])
def test_quantised_changes_fit_their_bits_and_keep_their_signs(bits):
    for before, after in zip(*compressed(bits=bits), strict=True):
        assert all(1 < len(change.unique()) <= 2**bits for change in after)
        assert (before * after).min() >= 0
        assert (before - after).norm() < before.norm()
