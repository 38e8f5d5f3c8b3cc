"""Tiny models with random weights stand in for those of the hub."""

import numpy as np
import pytest
import torch
from PIL import Image

SIZES = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
SIZES |= {"hidden_dropout_prob": 0.0, "attention_probs_dropout_prob": 0.0}


@pytest.fixture(scope="session")
def make_bert(tmp_path_factory):
    import transformers

    def make(seed):
        folder = tmp_path_factory.mktemp("bert")
        words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *(f"w{number}" for number in range(200))]
        transformers.BertTokenizer({word: at for at, word in enumerate(words)}).save_pretrained(folder)
        torch.manual_seed(seed)
        config = transformers.BertConfig(vocab_size=205, max_position_embeddings=16, initializer_range=0.2, **SIZES)
        transformers.BertModel(config).save_pretrained(folder)
        return folder

    return make


@pytest.fixture(scope="session")
def bert(make_bert):
    return make_bert(0)


@pytest.fixture(scope="session")
def vit(tmp_path_factory):
    import transformers

    folder = tmp_path_factory.mktemp("vit")
    torch.manual_seed(0)
    transformers.ViTModel(transformers.ViTConfig(image_size=16, patch_size=8, **SIZES)).save_pretrained(folder)
    transformers.ViTImageProcessor(size={"height": 16, "width": 16}).save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def resnet(tmp_path_factory):
    import timm

    folder = tmp_path_factory.mktemp("resnet")
    torch.manual_seed(0)
    model = timm.create_model("test_resnet", pretrained_cfg_overlay={"input_size": (3, 32, 32)}, zero_init_last=False)
    for _ in range(20):  # BatchNorm gets its statistics
        model(torch.randn(8, 3, 32, 32))
    timm.models.save_for_hf(model, folder, safe_serialization=True)
    return folder


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """Of several sizes, reddish or bluish."""
    folder = tmp_path_factory.mktemp("photos")
    rng = np.random.default_rng(0)
    for index in range(160):
        name, channel = [("blue", 2), ("red", 0)][index % 2]
        coarse = rng.integers(140, size=(4, 4, 3), dtype=np.uint8)
        coarse[..., channel] += 110
        (folder / name).mkdir(exist_ok=True)
        Image.fromarray(coarse).resize(tuple(rng.integers(50, 90, 2))).save(folder / name / f"{index}.png")
    return folder
