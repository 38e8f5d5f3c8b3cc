"""Which inputs reach the parts of a model. In a class of the user's, that shows only when it predicts."""

from collections.abc import Callable
from copy import deepcopy
from functools import partial, wraps
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.calibration import CalibratedClassifierCV
from sklearn.preprocessing import KBinsDiscretizer

from privguard.frameworks.cloning import is_fitted
from privguard.frameworks.contents import is_a, parts
from privguard.frameworks.libraries import as_estimator
from privguard.frameworks.stages import fed_parts
from privguard.frameworks.trees import holds_trees

Fed = tuple[Any, Any]  # a part and its inputs, with one row for each record
_KNOWN_LIBRARIES = ("sklearn.", "imblearn.", "lightgbm.", "xgboost.", "catboost.")
_PREDICTING = ("predict", "predict_proba", "decision_function", "inplace_predict", "apply", "transform")


def traced_parts(model: Any, inputs: Any) -> tuple[list[Fed], list[Any]]:
    """Each part once, and the step functions whose inputs were not found."""
    fed = list(fed_parts(model, inputs))
    called: dict[int, Fed] = {}
    if any(_is_users(part) and _step_functions(part) for part, _ in fed):
        model = deepcopy(model)
        called = _called(model, inputs)
        fed = list(fed_parts(model, inputs))  # within a class of the user's, these are guesses
        for part, seen in called.values():
            fed += fed_parts(as_estimator(part), seen) if seen is not None else ()
    found = {id(part): (part, seen) for part, seen in fed if _fits(part, seen)}
    bagged = {id(tree) for part, _ in found.values() for tree, _ in bagged_parts(part)}
    lost = {key for key, (_, seen) in called.items() if seen is None}
    reached = (found.keys() | called.keys() | bagged) - lost
    return list(found.values()), [part for part in _step_functions(model) if id(part) not in reached]


def _step_functions(model: Any) -> list[Any]:
    """The fitted parts whose outputs jump at split points: the outermost tree models, bins and isotonic calibrators."""
    held = (part for _, part in parts(model, is_whole=holds_trees))
    return [part for part in held if _is_step_function(part) and is_fitted(as_estimator(part))]


def _is_step_function(part: Any) -> bool:
    is_isotonic = isinstance(part, CalibratedClassifierCV) and part.method == "isotonic"
    return is_isotonic or isinstance(part, KBinsDiscretizer) or holds_trees(part)


def _is_users(part: Any) -> bool:
    return hasattr(part, "fit") and not type(part).__module__.startswith(_KNOWN_LIBRARIES)


def bagged_parts(part: Any) -> list[tuple[Any, np.ndarray]]:
    """Each with the columns that it takes."""
    if "estimators_features_" not in getattr(part, "__dict__", ()):
        return []
    return list(zip(part.estimators_, part.estimators_features_, strict=True))


def _fits(part: Any, seen: Any) -> bool:
    width = getattr(part, "n_features_in_", None)
    return not width or np.shape(seen)[1:] == (width,)


def _called(model: Any, inputs: Any) -> dict[int, Fed]:
    """By each part's id, with None for inputs that cannot be told from which records they are. It changes the model."""
    called: dict[int, Fed] = {}

    def noting(part: Any, method: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(method)  # scikit-learn goes by its name
        def noted(given: Any, *more: Any, **options: Any) -> Any:
            seen = given.get_data() if is_a(given, "xgboost.core.DMatrix") else given
            if np.shape(seen)[0] == np.shape(inputs)[0]:
                called[id(part)] = part, seen
            elif _are_among(seen, inputs):  # as with one model for each segment
                called[id(part)] = part, inputs
            else:
                called.setdefault(id(part), (part, None))
            return method(given, *more, **options)

        return noted

    for part in _step_functions(model):
        for name in filter(partial(hasattr, part), _PREDICTING):
            setattr(part, name, noting(part, getattr(part, name)))
    model.predict(inputs)
    return dict(called)  # the parts go on noting later calls, whose inputs may be guesses


def _are_among(some: Any, inputs: Any) -> bool:
    if sparse.issparse(some) or sparse.issparse(inputs) or np.shape(some)[1:] != np.shape(inputs)[1:]:
        return False
    rows, every = (pd.util.hash_pandas_object(pd.DataFrame(np.asarray(each)), index=False) for each in (some, inputs))
    return bool(rows.isin(every).all())
