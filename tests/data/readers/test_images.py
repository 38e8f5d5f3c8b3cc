"""Photos are shrunk as they load, unless a trained model needs them whole."""

import numpy as np
import pytest
from PIL import ExifTags, Image

from privguard import memory
from privguard.data.readers import images
from privguard.data.readers.images import image_sources
from privguard.errors import InputError


def save_gradient(path, size, orientation=1):
    path.parent.mkdir(exist_ok=True)
    across, down = np.meshgrid(np.linspace(0, 255, size[0]), np.linspace(0, 255, size[1]))
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(np.dstack([across, down, down]).astype(np.uint8)).save(path, exif=exif)


def decoded(path):
    with Image.open(path) as image:
        return np.asarray(image).transpose(2, 0, 1)


@pytest.mark.parametrize("suffix", ["jpg", "png"])
@pytest.mark.parametrize("turned", [False, True])
def test_photos_of_one_size_are_shrunk_upright(suffix, turned, tmp_path):
    path = tmp_path / "cat" / f"a.{suffix}"
    save_gradient(path, (1120, 840), orientation=6 if turned else 1)
    (source,) = image_sources([tmp_path])
    block_means = decoded(path).reshape(3, 168, 5, 224, 5).mean(axis=(2, 4))
    np.testing.assert_allclose(source.features[0], np.rot90(block_means, -int(turned), axes=(1, 2)), atol=4)
    sizes = "840 x 1120 were shrunk to 168 x 224" if turned else "1120 x 840 were shrunk to 224 x 168"
    assert source.notes == (f"Images of {sizes}.",)


@pytest.mark.parametrize(("size", "shrink"), [((224, 100), True), ((900, 500), False)])
def test_small_images_and_a_trained_models_keep_every_pixel(size, shrink, tmp_path):
    save_gradient(tmp_path / "cat/a.jpg", size)
    (source,) = image_sources([tmp_path], shrink)
    np.testing.assert_array_equal(source.features[0], decoded(tmp_path / "cat/a.jpg"))
    assert not source.notes


def test_photos_that_cannot_fit_are_refused_before_any_is_decoded(tmp_path, monkeypatch):
    for name in "abc":
        save_gradient(tmp_path / f"cat/{name}.jpg", (1000, 750))
    monkeypatch.setattr(memory, "available_memory", lambda: 3 * 1000 * 750 * 3)
    assert image_sources([tmp_path])[0].features.shape == (3, 3, 168, 224)
    monkeypatch.delattr(images, "read_image")
    with pytest.raises(InputError, match="GB of memory"):
        image_sources([tmp_path], shrink=False)
