"""CatBoost's JSON document, which alone shows its splits and tables. It is read and written only through files."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import pandas as pd

from privguard.extras import require

CATBOOST = "catboost.core.CatBoost"
_QUIET = {"logging_level": "Silent", "allow_writing_files": False, "thread_count": 1}


def takes_texts(model: Any) -> bool:
    """Or embeddings. Such a model has no document."""
    if model.is_fitted():
        return bool(model.get_text_feature_indices() or model.get_embedding_feature_indices())
    return any(model.get_param(name) is not None for name in ("text_features", "embedding_features"))


def document_of(model: Any, pool: Any = None) -> Any:
    with TemporaryDirectory() as folder:
        model.save_model(Path(folder, "model.json"), format="json", pool=pool)
        return json.loads(Path(folder, "model.json").read_bytes())


def model_of(document: Any) -> Any:
    with TemporaryDirectory() as folder:
        Path(folder, "model.json").write_text(json.dumps(document))
        return require("catboost", "A CatBoost model").CatBoost().load_model(Path(folder, "model.json"), format="json")


def category_hashes(cells: pd.DataFrame) -> np.ndarray:
    """[record, column]: the signed 32-bit numbers by which its files know these categories."""
    codes, values = pd.factorize(cells.to_numpy(object).ravel())
    values = [value.decode() if isinstance(value, bytes) else value for value in values]
    texts = [value if isinstance(value, str) else str(int(value)) for value in values]
    catboost = require("catboost", "A CatBoost model")
    blank = catboost.CatBoost({"iterations": 1, "cat_features": [0], **_QUIET}).fit([["a"], ["b"]], [0, 1])
    hashes: dict[str, int] = {}
    while missing := [[text] for text in texts if text not in hashes]:  # it lists one of the texts that share a hash
        listed = document_of(blank, catboost.Pool(missing, cat_features=[0], thread_count=1))["features_info"]
        hashes |= {entry["value"]: entry["hash"] for entry in listed["cat_features_hash"]}
        if not any(text in hashes for (text,) in missing):
            raise ValueError("CatBoost gives no hash for some categories")
    return np.array([hashes[text] for text in texts]).astype(np.int32)[codes].reshape(cells.shape)
