"""The saved forms of XGBoost's and LightGBM's boosters."""

import json
from typing import Any

import numpy as np

XGBOOST = "xgboost.sklearn.XGBModel"
LIGHTGBM = "lightgbm.sklearn.LGBMModel"

Block = dict[str, str]


def xgboost_json(booster: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The whole document, and the part of it that holds the trees or the linear weights."""
    document = json.loads(booster.save_raw("json"))
    ensemble = document["learner"]["gradient_booster"]
    return document, ensemble.get("gbtree", ensemble)["model"]


def lightgbm_blocks(text: str) -> tuple[Block, list[Block]]:
    """The header and the trees, each as its lines of `name=value`."""
    blocks = text.partition("\nend of trees")[0].split("\nTree=")
    header, *trees = (dict(line.split("=", 1) for line in block.splitlines() if "=" in line) for block in blocks)
    return header, trees


def numbers(block: Block, name: str) -> np.ndarray:
    return np.array(block.get(name, "").split(), np.float64)
