import numpy as np
import torch

from privguard.queries import mirrored_and_shifted
from privguard.training.augment import flip_and_shift


def test_training_and_the_attacker_use_the_same_eighteen_views(device):
    image = np.arange(1, 65, dtype=np.float32).reshape(1, 1, 8, 8)
    views = {view.tobytes() for view in (image, *mirrored_and_shifted(image))}
    drawn = flip_and_shift(
        torch.tensor(image, device=device).repeat(400, 1, 1, 1), torch.Generator(device).manual_seed(0)
    )
    assert len(views) == 18
    assert {view.tobytes() for view in drawn.cpu().numpy()} == views
