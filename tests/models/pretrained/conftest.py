"""Tiny models with random weights stand in for those of the hub."""

from functools import cache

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
def tiny(tmp_path_factory):
    """Makes the folder of a text model of any architecture. A decoder's tokenizer has no token for padding."""
    import tokenizers
    import transformers

    @cache
    def tiny(kind):
        folder = tmp_path_factory.mktemp(kind)
        words = ["<s>", "<pad>", "</s>", "<unk>", *(f"w{number}" for number in range(200))]
        splitter = tokenizers.Tokenizer(
            tokenizers.models.WordLevel({word: at for at, word in enumerate(words)}, "<unk>")
        )
        splitter.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
        splitter.post_processor = tokenizers.processors.TemplateProcessing(
            "<s> $A </s>", None, [("<s>", 0), ("</s>", 2)]
        )
        pads = kind not in ("gpt2", "llama")
        special = {"eos_token": "</s>", "pad_token": "<pad>" if pads else None}
        transformers.PreTrainedTokenizerFast(tokenizer_object=splitter, **special).save_pretrained(folder)
        usual = transformers.AutoConfig.for_model(kind)
        sizes = SIZES | {"max_position_embeddings": 40, "embedding_size": 32, "d_inner": 32, "d_ff": 32, "d_head": 16}
        sizes |= {"num_key_value_heads": 2, "block_sizes": [1, 1], "dropout": 0.0, "initializer_range": 0.2}
        derived = {name for name in sizes if isinstance(getattr(type(usual), name, None), property)}
        sizes = {name: size for name, size in sizes.items() if hasattr(usual, name) and name not in derived}
        marks = {"pad_token_id": 1 if pads else None, "bos_token_id": 0, "eos_token_id": 2}
        config = transformers.AutoConfig.for_model(kind, vocab_size=len(words), **marks, **sizes)
        config.architectures = ["FunnelModel"] if kind == "funnel" else None
        torch.manual_seed(0)
        transformers.AutoModel.from_config(config).save_pretrained(folder)
        return folder

    return tiny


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
