"""Querying an ONNX file through ONNX Runtime."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privguard.data import Features
from privguard.data.dataset import densified
from privguard.data.kinds import MULTI_OUTPUT_REGRESSOR, KindError
from privguard.data.names import listed, match_names
from privguard.data.values import is_text
from privguard.errors import InputError, blame
from privguard.extras import require
from privguard.inspection.equations.systems import StoredSums
from privguard.models.base import Predictor
from privguard.models.formats.onnx_graph import attributes, ensemble_node, likely_estimator, up_to
from privguard.models.kinds import check_shape
from privguard.tasks import ScoreKind, Task

Codings = Mapping[Any, pd.Index]
"""For each column of text, its values in the order of the codes that the model takes for them."""

_TYPES = {"float": np.float32, "double": np.float64, "float16": np.float16, "string": object}
_VALUES_AT_ONCE = 2**20
_UNREAD = (
    "no attack reads an ONNX file, unless --model fits the same linear model again, or it has one "
    "TreeEnsembleClassifier or TreeEnsembleRegressor for one label and --model ends in such trees"
)
_LEAST_AGREEMENT = 0.95  # of a file's labels with its highest margins, which only ties should spoil


def _session(content: bytes) -> Any:
    runtime = require("onnxruntime", "Opening an ONNX file")
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    return runtime.InferenceSession(content, options, ["CPUExecutionProvider"])


class OnnxModel:
    def __init__(self, path: Path) -> None:
        require("onnxruntime", "Opening an ONNX file")
        # From bytes, since weights in a second file would escape the hash that ties a verdict to this one.
        with blame(f"Cannot open {path} as one ONNX file that holds all its weights"):
            self._content = path.read_bytes()
            self._session = _session(self._content)
        outputs = self._session.get_outputs()
        scores = [output for output in outputs if "float" in output.type or "double" in output.type]
        if len(scores) != 1:
            remedy = "If it is one of those, export it with one output of scores, or use --predictions."
            raise KindError(str(path), f"a model with {len(scores)} outputs of scores", remedy)
        self._check_kind(str(path), scores[0])
        self._scores = scores[0].name
        self._labels = next((output.name for output in outputs if output.name != self._scores), None)
        self.name = path.name
        self.classifies = self._labels is not None

    @cached_property
    def graph(self) -> Any:
        """The whole file, as an `onnx.ModelProto`."""
        return require("onnx", "Reading an ONNX graph").load_from_string(self._content)

    def likely_estimator(self) -> Any | None:
        """An unfitted one, with as much of the recipe as its trees or its linear model show. It is only a guess."""
        return likely_estimator(self.graph, self.classifies)

    @cached_property
    def tree_attributes(self) -> dict[str, np.ndarray]:
        """Those of its one ensemble of trees. They are empty if it has none, or several."""
        node = ensemble_node(self.graph)
        return {} if node is None else attributes(node)

    @cached_property
    def _up_to_trees(self) -> Any:
        return _session(up_to(self.graph, ensemble_node(self.graph)))

    def tree_inputs(self, inputs: Features, codings: Codings) -> np.ndarray:
        """[record, column], as the graph hands them to that ensemble."""
        session = self._up_to_trees
        table = self._run(session, session.get_outputs()[0].name, inputs, codings)
        return table.to_numpy(np.result_type(table.dtypes.iloc[0], np.float32), copy=True)

    def _check_kind(self, name: str, scores: Any) -> None:
        """skl2onnx names an output for the kind of estimator that gives it."""
        if self._session.get_modelmeta().producer_name == "skl2onnx":
            if scores.name == "scores":
                raise KindError(name, "a clusterer or an outlier detector")
            if scores.name == "variable" and scores.shape[1:] not in ([], [1], [None]):
                raise KindError(name, f"a transformer or {MULTI_OUTPUT_REGRESSOR}")
        check_shape(name, scores.shape[1:], self._session.get_inputs()[0].shape[1:])

    def outputs(self, inputs: Features, codings: Codings) -> pd.DataFrame:
        """[record, output], under the classes' names if the file has those."""
        return self._run(self._session, self._scores, inputs, codings)

    def labels(self, inputs: Features, codings: Codings) -> np.ndarray:
        """[record], of a file that `classifies`."""
        labels = self._run(self._session, self._labels, inputs, codings)
        if labels.shape[1] > 1:
            raise InputError(
                f"{self.name} gives several labels to each record. Give one --label for each of its outputs, in their "
                "order."
            )
        return labels[0].to_numpy()

    def _run(self, session: Any, output: str | None, inputs: Features, codings: Codings) -> pd.DataFrame:
        feed = self._feed(inputs, codings)
        count = inputs.shape[0]
        fixed = self._session.get_inputs()[0].shape[0]
        is_fixed = isinstance(fixed, int) and fixed > 0
        step = fixed if is_fixed else max(_VALUES_AT_ONCE // int(np.prod(inputs.shape[1:])), 1)
        parts = []
        for start in range(0, count, step):
            rows = np.arange(start, start + step if is_fixed else min(start + step, count)) % count
            [part] = session.run([output], {name: values[rows] for name, values in feed.items()})
            if self.classifies and np.ndim(part) == 3:  # [label, record, no or yes], as scikit-learn answers
                part = np.asarray(part)[..., 1].T
            parts.append(part if isinstance(part, list) else part.reshape(len(rows), -1))
        is_mapped = isinstance(parts[0], list)
        return pd.DataFrame([row for part in parts for row in part] if is_mapped else np.concatenate(parts))[:count]

    def _feed(self, inputs: Features, codings: Codings) -> dict[str, np.ndarray]:
        wanted = self._session.get_inputs()
        if len(wanted) == 1:
            [only] = wanted
            is_table = isinstance(inputs, pd.DataFrame) and "string" not in only.type
            return {only.name: _shaped(_coded(inputs, codings) if is_table else densified(inputs), only)}
        columns = inputs.columns if isinstance(inputs, pd.DataFrame) else []
        names = [re.sub(r"\W", "_", one.name) for one in wanted]
        places = match_names(names, [re.sub(r"\W", "_", str(name)) for name in columns])
        if lacking := [one.name for one, place in zip(wanted, places, strict=True) if place is None]:
            raise InputError(f"{self.name} takes columns that the data lacks: {listed(lacking)}.")
        return {one.name: _shaped(inputs.iloc[:, place], one) for one, place in zip(wanted, places, strict=True)}


def _coded(table: pd.DataFrame, codings: Codings) -> np.ndarray:
    codes = {name: pd.Series(values.get_indexer(table[name]), table.index) for name, values in codings.items()}
    return np.column_stack([codes[name].where(codes[name] >= 0) if name in codes else table[name] for name in table])


def _shaped(values: Any, wanted: Any) -> np.ndarray:
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    array = np.asarray(values).astype(str) if kind == "string" else np.asarray(values)
    if kind == "uint8" and array.dtype.kind == "f" and array.ndim > 2:  # a network takes images from 0 to 1
        array = (array * 255).round()
    array = array.astype(_TYPES.get(kind, kind))
    shape = wanted.shape[1:]
    if not all(isinstance(size, int) for size in shape):
        return array
    if np.prod(shape) != np.prod(array.shape[1:]):
        raise InputError(
            f"The ONNX model takes {np.prod(shape)} values a record, and the data has {np.prod(array.shape[1:])}. "
            "Give the records as it takes them, and leave out other columns with --drop."
        )
    return array.reshape(len(array), *shape)


def likely_codings(inputs: Features, member: np.ndarray) -> list[Codings]:
    """A booster takes pandas' codes. The categories were made either from all the records, or from the members."""
    if not isinstance(inputs, pd.DataFrame):
        return [{}]
    texts = {name: column.astype("category") for name, column in inputs.items() if is_text(column)}
    of_all = {name: column.cat.categories for name, column in texts.items()}
    of_members = {name: column[member].cat.remove_unused_categories().cat.categories for name, column in texts.items()}
    return [of_all] if all(of_all[name].equals(of_members[name]) for name in texts) else [of_all, of_members]


def kind_of(outputs: np.ndarray, task: Task) -> ScoreKind:
    """A regressor's outputs count as logits, and the probabilities of classes add up to 1."""
    within = ((outputs > -1e-3) & (outputs < 1 + 1e-3)).all()
    adds_up = not task.class_count or outputs.shape[1] == 1 or np.allclose(outputs.sum(axis=1), 1, atol=1e-2)
    return "probabilities" if task.has_likelihood and within and adds_up else "logits"


@dataclass(frozen=True, eq=False)
class OnnxPredictor(Predictor):
    """A `twin` is the same linear model, fitted again in a family whose files can be read."""

    gives: ScoreKind = "logits"
    codings: Codings = field(default_factory=dict)
    twin: Predictor | None = None
    label_names: Sequence[Any] = ()  # what its labels call the classes, if it gives labels
    sign: int = 1  # -1 where its one margin speaks for the first class

    @property
    def kind(self) -> ScoreKind:
        return self.gives

    def outputs(self, inputs: Features) -> np.ndarray:
        outputs = self.model.outputs(inputs, self.codings).to_numpy(np.float64)
        is_one_margin = outputs.shape[1] == 2 and np.array_equal(outputs[:, 0], -outputs[:, 1])
        return self.sign * (outputs[:, 1:] if is_one_margin else outputs)

    def decisions(self, inputs: Features, scores: np.ndarray) -> np.ndarray:
        if not self.label_names:
            return super().decisions(inputs, scores)
        codes, labels = pd.factorize(self.model.labels(inputs, self.codings))
        return np.array([-1 if place is None else place for place in match_names(labels, self.label_names)])[codes]

    def led_by_labels(self, inputs: Features, namings: Sequence[Sequence[Any]]) -> "OnnxPredictor":
        """Read so that its scores agree best with its own labels, which follow one of the `namings` of the classes."""
        assert self.columns is not None
        margins = len(self.columns) if self.gives == "logits" else 0
        signs = (1, -1) if margins == 2 else (1,)
        readings = [replace(self, label_names=names, sign=sign) for names in namings for sign in signs]
        agreements = {}
        for reading in readings:
            scores = reading.scores(inputs)
            decisions = reading.decisions(inputs, scores)
            if (decisions >= 0).all():
                agreements[reading] = np.mean(decisions == self.task.decide(scores))
        if margins > 2 and max(agreements.values(), default=1) < _LEAST_AGREEMENT:
            raise InputError(
                f"The labels that {self.model.name} gives do not follow its highest scores, so those are not one for "
                "each class. Export an SVC with decision_function_shape='ovr', or use --predictions."
            )
        return max(agreements, key=agreements.__getitem__, default=self)

    @property
    def is_searchable(self) -> bool:
        return self.twin is not None

    def contents(self) -> Iterator[tuple[str, Any]]:
        return self.twin.contents() if self.twin else iter(())

    def views(self, inputs: Features) -> Iterator[Features]:
        return self.twin.views(inputs) if self.twin else super().views(inputs)

    def sums(self, inputs: Features, labels: np.ndarray, members: int) -> StoredSums:
        if self.twin:
            return self.twin.sums(inputs, labels, members)
        return StoredSums(unread=_UNREAD)
