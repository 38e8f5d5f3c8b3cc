"""What is learned privately about the form of the records is also right."""

import numpy as np
import pytest
from PIL import Image
from torch import nn

import privguard

DP = {"defense": "dp-sgd:noise_multiplier=0.5:epochs=4:lr=0.5", "public_classes": True, "progress": False}


@pytest.mark.parametrize(("highest", "divisor"), [(1, 1), (255, 255), (4000, 1)])
def test_wide_integers_are_scaled_as_most_images_need(highest, divisor):
    x = np.random.default_rng(0).integers(highest + 1, size=(1000, 1, 5, 5))
    y = np.arange(1000) % 2
    x[y == 1, 0, 0], x[y == 0, 0, 1] = 0, 0
    x[0] = 300
    bundle = privguard.train(x, y, model="logistic", holdout=0.5, **DP)
    np.testing.assert_allclose(bundle.encode(x[1:]), x[1:] / divisor, rtol=1e-6)
    assert (bundle.predict(x) == y).mean() > 0.8


def test_a_folder_is_read_as_most_of_its_images_are_or_as_declared(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(500):
        (folder := tmp_path / f"scans/{index % 2}").mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(90, size=(6, 8))
        pixels[:, 4 * (index % 2) :][:, :4] += 150
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{index}.png")
    Image.new("RGB", (9, 9)).save(folder / "colour.png")
    options = DP | {"model": "logistic", "holdout": 0.5}
    assert privguard.train(folder.parent, **options).manifest.encoder.image_shape == (1, 6, 8)
    (tmp_path / "schema.toml").write_text("images = { size = [4, 2], colour = true }")
    bundle = privguard.train(folder.parent, schema_file=tmp_path / "schema.toml", **options)
    assert bundle.manifest.encoder.image_shape == (3, 2, 4)
    assert bundle.predict(sorted(folder.iterdir())).mean() > 0.9


def test_a_module_of_indices_gets_integers_and_no_fraction_is_cut_off():
    x = np.random.default_rng(0).integers(9, size=(600, 6)).astype(float)
    y = x[:, 0] > 4
    options = DP | {"model": lambda: nn.Sequential(nn.Embedding(9, 2), nn.Flatten(), nn.Linear(12, 2))}
    assert privguard.train(x, y, **options).manifest.layout.dtype == "int64"
    x[0, 0] = 0.5
    with pytest.raises(privguard.InputError, match="only whole numbers"):
        privguard.train(x, y, **options)


def test_one_image_of_floats_does_not_change_the_scale_of_the_others():
    images = list(np.random.default_rng(0).integers(256, size=(200, 4, 4), dtype=np.uint8))
    with pytest.raises(privguard.InputError, match="differ in type"):
        privguard.train([*images, np.full((4, 4), 0.5)], np.arange(201) % 2, **DP)
