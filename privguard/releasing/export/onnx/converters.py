"""Models that another library converts: skl2onnx, onnxmltools, CatBoost itself and torch."""

import io
import warnings
from contextlib import suppress
from copy import deepcopy
from typing import Any

import numpy as np
import onnx
import torch
from sklearn.base import is_classifier

from privguard.errors import blame
from privguard.extras import require
from privguard.files import scratch_folder
from privguard.frameworks.trees import tree_models
from privguard.releasing.export.onnx.graph import OPSETS, Graph, Matrix, refusal, session_of
from privguard.releasing.export.onnx.outputs import Scores
from privguard.training.modules import module_outputs, output_kind

_PURPOSE = "Writing ONNX"
_XGBOOST_OPSET = 15  # the newest that onnxmltools knows


def _applied(graph: Graph, converted: onnx.ModelProto, inputs: Matrix) -> Matrix:
    """Converters often misstate the width and the type of a result, so a record of ones is put through it."""
    session = session_of(converted.SerializeToString())
    result = session.run(None, {session.get_inputs()[0].name: np.ones((1, inputs.width), inputs.dtype)})[-1]
    width = len(result[0]) if isinstance(result, list) else result.size
    name = graph.add("Reshape", graph.embed(converted, inputs.name), [-1, width])
    return Matrix(graph.cast(name, np.float64), width)


def by_skl2onnx(graph: Graph, inputs: Matrix, step: Any) -> Matrix:
    """In float64 where ONNX Runtime has that, since a tree after it may split on the last digit. Trees take float32."""
    skl2onnx = require("skl2onnx", _PURPOSE)
    name = type(step).__name__
    has_only_margins = is_classifier(step) and not hasattr(step, "predict_proba")

    def applied(dtype: type) -> Matrix:
        converted = skl2onnx.to_onnx(step, np.ones((1, inputs.width), dtype), target_opset=OPSETS)
        return _applied(graph, converted, graph.as_type(inputs, dtype))

    result = None
    with suppress(Exception):
        result = None if tree_models(step) else applied(np.float64)
    try:
        result = result or applied(np.float32)
    except Exception as error:
        cause = " ".join(str(error).split())[:120]
        raise refusal(f"skl2onnx cannot convert its {name} ({cause}). Use --format skops") from error
    if has_only_margins and result.width == 2:  # the one margin, and its negative before it
        return Matrix(graph.add("Gather", result.name, [1], axis=1), 1)
    return result


def xgboost(graph: Graph, inputs: Matrix, model: Any, is_sparse: bool) -> Scores:
    """What a sparse matrix leaves out is missing to it."""
    onnxmltools = require("onnxmltools", _PURPOSE)
    inputs = graph.as_type(inputs, np.float32)
    for mark in {0 if is_sparse else np.nan, model.missing}:
        if not np.isnan(mark):
            is_missing = graph.add("Equal", inputs.name, np.float32(mark))
            inputs = Matrix(graph.add("Where", is_missing, np.float32(np.nan), inputs.name), inputs.width, np.float32)
    unnamed = deepcopy(model)
    unnamed.get_booster().feature_names = None
    types = [("input", onnxmltools.convert.common.data_types.FloatTensorType([None, inputs.width]))]
    with blame("onnxmltools cannot convert this XGBoost model, so use --format xgboost"):
        converted = onnxmltools.convert_xgboost(unnamed, initial_types=types, target_opset=_XGBOOST_OPSET)
        return Scores(_applied(graph, converted, inputs), "probabilities")


def catboost(graph: Graph, inputs: Matrix, model: Any) -> Scores:
    with scratch_folder() as folder, blame("CatBoost cannot write this model as ONNX, so use --format catboost"):
        model.save_model(str(folder / "model.onnx"), format="onnx")
        converted = onnx.load(folder / "model.onnx")
        return Scores(_applied(graph, converted, graph.as_type(inputs, np.float32)), "probabilities")


def network(graph: Graph, inputs: Matrix, shape: tuple[int, ...], model: torch.nn.Module) -> Scores:
    """It is traced on zeros, so that no record's value can become a constant."""
    module = deepcopy(model).to("cpu", torch.float32).eval()
    inputs = inputs if inputs.dtype == np.int64 else graph.as_type(inputs, np.float32)
    zeros = torch.from_numpy(np.zeros((2, *shape), inputs.dtype))
    file = io.BytesIO()
    with blame(f"torch cannot write {type(model).__name__} as ONNX"), warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module,
            (zeros,),
            file,  # type: ignore[arg-type]
            input_names=["input"],
            dynamic_axes={"input": {0: "records"}},
            opset_version=OPSETS[""],
            dynamo=False,
        )
    outputs = module_outputs(module, zeros)
    result = graph.embed(onnx.load_from_string(file.getvalue()), graph.add("Reshape", inputs.name, [-1, *shape]))
    matrix = Matrix(graph.add("Flatten", result), outputs.shape[1], np.float32)
    return Scores(matrix, output_kind(module, zeros, outputs))
