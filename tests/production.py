"""Predicting from an exported file as production does, in a process that can import neither privguard nor torch."""

import json
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd


def predict(path, frame):
    """Probabilities [record, output], or predictions [record]. Texts in `frame` need not have the category type."""
    return predict_each([(path, frame)])[0]


def predict_each(pairs):
    """For several pairs of a path and a frame, in one process."""
    asked = pickle.dumps([(str(path), frame) for path, frame in pairs])
    done = subprocess.run([sys.executable, "-P", __file__], input=asked, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def _with_categories(frame):
    if not isinstance(frame, pd.DataFrame):
        return frame
    return frame.astype({name: "category" for name, cells in frame.items() if cells.dtype.kind == "O"})


def _by_class(outputs, classifies):
    """A booster gives only the second of two classes."""
    return np.column_stack([1 - outputs, outputs]) if classifies and outputs.ndim == 1 else outputs


def _lightgbm(path, frame):
    import lightgbm

    outputs = lightgbm.Booster(model_file=path).predict(_with_categories(frame))
    return _by_class(outputs, "\nobjective=binary" in Path(path).read_text("utf-8"))


def _xgboost(path, frame):
    """XGBoost refuses a category that the file does not list, so production makes those missing."""
    import xgboost

    booster = xgboost.Booster(model_file=path)
    frame = _with_categories(frame)
    if booster.attr("categories"):
        lists = json.loads(booster.attr("categories"))
    else:
        stored = booster.get_categories(export_to_arrow=True).to_arrow() or ()
        lists = {name: known.to_pylist() for name, known in stored if known is not None}
    for name, known in lists.items():
        frame[name] = frame[name].astype("category").cat.set_categories(known)
    outputs = booster.predict(xgboost.DMatrix(frame, enable_categorical=True))
    return _by_class(outputs, "binary:logistic" in booster.save_config())


def _catboost(path, frame):
    import catboost

    model = catboost.CatBoost().load_model(path)
    return model.predict(frame, "Probability" if len(model.classes_) else "RawFormulaVal")


def _skops(path, frame):
    import skops.io

    model = skops.io.load(path, trusted=skops.io.get_untrusted_types(file=path))
    return getattr(model, "predict_proba", model.predict)(frame)


def _onnx(path, frame):
    """It takes one matrix, or one input for each column. The last output has the probabilities or the predictions."""
    import onnxruntime

    def fed(cells, wanted):
        kind = wanted.type.removeprefix("tensor(").removesuffix(")")
        if kind == "string":
            cells = np.where(pd.isna(cells), "", np.asarray(cells, object)).astype(str)
        cells = np.asarray(cells, {"float": np.float32, "string": object}.get(kind, kind))
        return cells[:, None] if cells.ndim < len(wanted.shape) else cells

    session = onnxruntime.InferenceSession(path)
    inputs = session.get_inputs()
    by_column = all(one.name in getattr(frame, "columns", ()) for one in inputs)
    outputs = session.run(None, {one.name: fed(frame[one.name] if by_column else frame, one) for one in inputs})[-1]
    outputs = pd.DataFrame(outputs).to_numpy()  # a ZipMap gives a dict for each record
    return outputs[:, 0] if outputs.shape[1] == 1 else outputs


class _NotInstalled:
    def find_spec(self, name, *_):
        if name.partition(".")[0] in ("privguard", "torch"):
            raise ModuleNotFoundError(f"Production has no {name}.", name=name)


if __name__ == "__main__":
    sys.meta_path.insert(0, _NotInstalled())
    replies, sys.stdout = sys.stdout.buffer, sys.stderr
    openers = {".txt": _lightgbm, ".json": _xgboost, ".cbm": _catboost, ".skops": _skops, ".onnx": _onnx}
    pickle.dump([openers[Path(path).suffix](path, frame) for path, frame in pickle.load(sys.stdin.buffer)], replies)
