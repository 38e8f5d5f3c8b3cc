from types import SimpleNamespace
from urllib.error import URLError

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image

from privguard.data import load_dataset, load_split
from privguard.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 5), dtype=np.uint8)
Y = np.arange(6) % 2


def test_digits():
    data = load_dataset("digits")
    assert (data.features.shape, data.features.dtype, data.features.max()) == ((1797, 1, 8, 8), np.float32, 1)
    assert data.public_classes and data.classes == tuple("0123456789")


def test_a_torchvision_dataset_is_joined_and_keeps_its_class_order(monkeypatch, tmp_path):
    def fake(root, train, download):
        assert root == tmp_path
        rows = slice(0, 4) if train else slice(4, 6)
        return SimpleNamespace(data=PIXELS.transpose(0, 2, 3, 1)[rows], targets=Y[rows], classes=["z", "a"])

    monkeypatch.setattr(torchvision.datasets, "CIFAR10", fake)
    data = load_dataset("cifar10", data_dir=tmp_path)
    np.testing.assert_array_equal(data.features, PIXELS)
    assert (data.classes, data.labels.tolist(), data.public_classes) == (("z", "a"), Y.tolist(), True)


def test_a_failed_download(monkeypatch, tmp_path):
    def offline(*args, **options):
        raise URLError("no route")

    monkeypatch.setattr(torchvision.datasets, "MNIST", offline)
    with pytest.raises(InputError, match=r"no route.*--data-dir"):
        load_dataset("mnist", data_dir=tmp_path)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (PIXELS, PIXELS),
        (PIXELS.transpose(0, 2, 3, 1), PIXELS),
        (PIXELS.astype(np.int64), PIXELS),
        (PIXELS[:, 0], PIXELS[:, :1]),
        (PIXELS[:, 0, 0] / 7, PIXELS[:, 0, 0] / 7),
    ],
)
def test_npz(tmp_path, stored, expected):
    np.savez(tmp_path / "d.npz", X=stored, y=Y)
    np.testing.assert_array_equal(load_dataset(tmp_path / "d.npz").features, expected, strict=True)


def test_bad_npz(tmp_path):
    np.savez(tmp_path / "pickled.npz", X=np.array([{}] * 6), y=Y)
    np.savez(tmp_path / "unnamed.npz", PIXELS, Y)
    (tmp_path / "text.npz").write_text("X,y")
    for name, message in [("pickled", "plain arrays"), ("unnamed", "arr_0"), ("text", "Cannot read")]:
        with pytest.raises(InputError, match=message):
            load_dataset(tmp_path / f"{name}.npz")


def test_tensors_and_torch_datasets():
    x, y = torch.tensor(PIXELS / 255, dtype=torch.float32, requires_grad=True), torch.tensor(Y)
    for source in ((x, y), (x, y[:, None]), (x, torch.eye(2)[y]), torch.utils.data.TensorDataset(x, y)):
        data = load_dataset(source)
        np.testing.assert_array_equal(data.features, x.detach())
        assert (data.labels.tolist(), data.public_classes) == (Y.tolist(), False)


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        ([[0, 1], [np.nan, 1]], [0, 1], "NaN or infinite values in 1 records, first at index 1"),
        (np.eye(2), [0, np.nan], "y is NaN"),
        (np.eye(2), [1, 1], "only one class"),
        (np.eye(2), [0, 1, 1], "2 records but y has 3"),
        (np.eye(2), None, "needs its labels"),
        (np.ones(2), [0, 1], "has shape"),
        ([["a"], ["b"]], [0, 1], "not numbers"),
        ([[1], [1, 2]], [0, 1], "differ in shape"),
    ],
)
def test_bad_arrays(x, y, message):
    with pytest.raises(InputError, match=message):
        load_dataset(x, y)


def test_one_side_may_lack_a_class():
    data, member = load_split((np.eye(3), [5, 7, 9]), (np.ones((1, 3)), [9.0]))
    assert (data.classes, data.labels.tolist(), member.sum()) == (("5", "7", "9"), [0, 1, 2, 2], 3)


def save(path, mode, size, colour):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, colour).save(path)


def test_an_untidy_image_folder(tmp_path):
    save(tmp_path / "cat/a.PNG", "RGB", (6, 4), (1, 2, 3))
    save(tmp_path / "cat/b.png", "L", (6, 4), 9)
    save(tmp_path / "dog/c.png", "RGBA", (20, 20), (4, 5, 6, 255))
    save(tmp_path / "dog/more/d.png", "I;16", (6, 4), 0x4000)
    save(tmp_path / ".thumbnails/e.png", "L", (6, 4), 0)
    for stray in ("README.txt", "cat/Thumbs.db", "cat/._a.PNG"):
        (tmp_path / stray).write_text("not an image")
    data = load_dataset(tmp_path)
    assert (data.features.shape, data.classes) == ((4, 3, 4, 6), ("cat", "dog"))
    assert data.features[:, :, 0, 0].tolist() == [[1, 2, 3], [9, 9, 9], [4, 5, 6], [64, 64, 64]]
    assert "README.txt, Thumbs.db" in "\n".join(data.notes)


def test_train_and_test_folders_come_to_one_shape(tmp_path):
    for name in ("cat", "dog"):
        save(tmp_path / "train" / name / "a.png", "L", (5, 5), 0)
    save(tmp_path / "test/dog/a.png", "RGB", (9, 9), 0)
    assert load_dataset(tmp_path).classes == ("cat", "dog")
    data, member = load_split(tmp_path / "train", tmp_path / "test")
    assert (data.features.shape, data.labels.tolist(), member.sum()) == ((3, 3, 5, 5), [0, 1, 1], 2)


def test_bad_image_folders(tmp_path):
    with pytest.raises(InputError, match="no class folders"):
        load_dataset(tmp_path)
    (tmp_path / "cat").mkdir()
    (tmp_path / "cat/broken.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("y", "cause"), [(np.arange(300) % 30 / 7, "continuous"), (np.arange(9000) % 3000, "limit is 2,000 classes")]
)
def test_labels_that_cannot_be_classes_are_numbers_to_predict(y, cause):
    x = np.ones((len(y), 1))
    assert np.array_equal(load_dataset(x, y).labels, y)
    with pytest.raises(InputError, match=cause):
        load_dataset(x, y, task="classification")
