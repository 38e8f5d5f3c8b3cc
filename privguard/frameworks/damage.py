"""Checks of the stored indices and sizes that native code follows without looking. A wrong one crashes the process."""

from collections.abc import Callable
from typing import Any

import numpy as np

from privguard.frameworks.boosters import Block, lightgbm_blocks, numbers, xgboost_json
from privguard.frameworks.contents import is_a, parts

_BITSET_WORDS = 8


def _within(indices: Any, size: Any) -> bool:
    indices = np.asarray(indices)
    return bool(((indices >= 0) & (indices < size)).all())


def _is_tree(left: np.ndarray, right: np.ndarray, splits: np.ndarray) -> bool:
    """Whether every walk from node 0 ends at a leaf: children exist, and none is the root or has two parents."""
    children = np.concatenate([left[splits], right[splits]]).astype(np.int64)
    return len(left) > 0 and _within(children - 1, len(left) - 1) and len(np.unique(children)) == len(children)


def _sparse(matrix: Any) -> bool:
    matrix.check_format(full_check=True)
    return bool((np.diff(matrix.indptr) >= 0).all())


def _tree(tree: Any) -> bool:
    if not 0 < tree.node_count <= tree.capacity or tree.value.size == 0:
        return False
    splits = tree.children_left != -1
    return (
        _is_tree(tree.children_left, tree.children_right, splits)
        and bool((tree.children_right[~splits] == -1).all())
        and _within(tree.feature[splits], tree.n_features)
        and tree.compute_node_depths().max() <= tree.max_depth + 1
    )


def _decision_tree(model: Any) -> bool:
    return is_a(model.tree_, "sklearn.tree._tree.Tree") and model.tree_.n_features == model.n_features_in_


def _forest(model: Any) -> bool:
    return all(tree.tree_.n_features == model.n_features_in_ for tree in np.ravel(model.estimators_))


def _gradient_boosting(model: Any) -> bool:
    if not _forest(model):
        return False
    start = model._raw_predict_init(np.zeros((1, model.n_features_in_), np.float32))
    return start.shape == (1, model.estimators_.shape[1])


def _histogram_boosting(model: Any) -> bool:
    width = model.n_features_in_
    if model._preprocessor is not None:
        width = sum(np.arange(width)[columns].size for _, _, columns in model._preprocessor.transformers_)
    categorical = model._bin_mapper.is_categorical_.astype(bool)
    trees = [tree for iteration in model._predictors for tree in iteration]
    return (
        not getattr(model, "_in_fit", False)
        and categorical.shape == (width,)
        and all(_histogram_tree(tree, categorical) for tree in trees)
    )


def _histogram_tree(tree: Any, categorical: np.ndarray) -> bool:
    splits = tree.nodes["is_leaf"] == 0
    by_category = tree.nodes[splits & (tree.nodes["is_categorical"] != 0)]
    return (
        _is_tree(tree.nodes["left"], tree.nodes["right"], splits)
        and _within(tree.nodes["feature_idx"][splits], len(categorical))
        and bool(categorical[by_category["feature_idx"]].all())
        and _within(by_category["bitset_idx"], len(tree.raw_left_cat_bitsets))
        and tree.raw_left_cat_bitsets.shape[1] == _BITSET_WORDS
    )


def _search_tree(tree: Any) -> bool:
    """A KDTree or BallTree, in which node i has the children 2i + 1 and 2i + 2."""
    data, order, nodes, bounds, _, _, count, *_, metric, _ = tree.__getstate__()
    sides = 2 if is_a(tree, "sklearn.neighbors._kd_tree.KDTree64") else 1
    return (
        metric is not None
        and len(nodes) == count > 0
        and bounds.shape == (sides, count, data.shape[1])
        and np.array_equal(np.sort(order), np.arange(len(data)))
        and _within([nodes["idx_start"], nodes["idx_end"]], len(data) + 1)
        and _within(2 * np.flatnonzero(nodes["is_leaf"] == 0) + 2, count)
    )


def _neighbours(model: Any) -> bool:
    return model._fit_X.shape == (model.n_samples_fit_, model.n_features_in_)


def _neighbour_labels(model: Any) -> bool:
    classes = [len(names) for names in model.classes_] if model.outputs_2d_ else len(model.classes_)
    return len(model._y) == model.n_samples_fit_ and _within(model._y, classes)


def _libsvm(model: Any) -> bool:
    classifies = model._impl in ("c_svc", "nu_svc")
    vectors = len(model.support_)
    classes = len(model._n_support)
    pairs = classes * (classes - 1) // 2
    if model.kernel == "precomputed" or callable(model.kernel):
        vectors_fit = _within(model.support_, model.shape_fit_[0])
    else:
        vectors_fit = model.support_vectors_.shape == (vectors, model.n_features_in_)
    calibrated = model.probability is True or model._probA.size or model._probB.size
    return (
        vectors_fit
        and classes == (len(model.classes_) if classifies else 2)
        and _within(model._n_support, vectors + 1)
        and (not classifies or model._n_support.sum() == vectors)
        and model._dual_coef_.shape == (classes - 1, vectors)
        and model._dual_coef_.size == (classes - 1) * vectors  # of a sparse matrix, the cells that it stores
        and model._intercept_.shape == (pairs,)
        and (not calibrated or model._probA.shape == model._probB.shape == (pairs,))
    )


def _centres(model: Any) -> bool:
    return len(model.cluster_centers_) > 0 and model.cluster_centers_.shape[1] == model.n_features_in_


def _vocabulary(model: Any) -> bool:
    """Its numbers become the indices of a sparse matrix."""
    return _within(list(model.vocabulary_.values()), len(model.vocabulary_))


def _one_hot(model: Any) -> bool:
    """Its codes become the indices of a sparse matrix."""
    blank = [None] * len(model.categories_)
    groupings = model._default_to_infrequent_mappings if model._infrequent_enabled else blank
    drops = blank if model._drop_idx_after_grouping is None else model._drop_idx_after_grouping
    for names, grouping, drop, width in zip(model.categories_, groupings, drops, model._n_features_outs, strict=True):
        slots = width + (drop is not None)
        codes = np.arange(len(names)) if grouping is None else grouping
        if not _within(codes, slots) or not _within(drop or 0, slots):
            return False
    return True


def _hashing(model: Any) -> bool:
    return 0 < model.n_features < 2**31


def _xgboost(booster: Any) -> bool:
    document, model = xgboost_json(booster)
    learner = document["learner"]
    sizes = learner["learner_model_param"]
    width = int(sizes["num_feature"])
    outputs = max(int(sizes["num_class"]), int(sizes["num_target"]))
    ensemble = learner["gradient_booster"]
    if ensemble["name"] == "gblinear":
        return len(model["weights"]) == (width + 1) * outputs
    trees = model["trees"]
    return (
        _within(model["tree_info"], outputs)
        and _within(model["iteration_indptr"], len(trees) + 1)
        and model["iteration_indptr"] == sorted(model["iteration_indptr"])
        and len(ensemble.get("weight_drop", trees)) == len(trees)
        and ("cats" not in model or _xgboost_categories(model["cats"], width))
        and all(_xgboost_tree(tree, width, outputs) for tree in trees)
    )


def _xgboost_categories(categories: dict[str, Any], width: int) -> bool:
    counts = []
    for column in categories["enc"]:
        offsets = column.get("offsets", [])
        if offsets != sorted(offsets) or not _within(offsets, len(column["values"]) + 1):
            return False
        counts.append(len(offsets) - 1 if offsets else len(column["values"]))
    return not counts or (
        len(counts) == width
        and categories["feature_segments"] == np.cumsum([0, *counts]).tolist()
        and _within(categories["sorted_idx"], np.repeat(counts, counts))
    )


def _xgboost_tree(tree: dict[str, Any], width: int, outputs: int) -> bool:
    left = np.array(tree["left_children"])
    right = np.array(tree["right_children"])
    splits = left != -1
    leaf_size = int(tree["tree_param"]["size_leaf_vector"])
    return (
        _is_tree(left, right, splits)
        and _within(np.array(tree["split_indices"])[splits], width)
        and leaf_size in (1, outputs)
        and (leaf_size > 1 or np.array_equal(right[splits], left[splits] + 1))  # prediction takes this for granted
    )


def _lightgbm(text: str) -> bool:
    header, trees = lightgbm_blocks(text)
    outputs = int(header["num_class"])
    objective = dict(word.split(":") for word in header.get("objective", "").split() if ":" in word)
    return (
        int(header["num_tree_per_iteration"]) == int(objective.get("num_class", outputs)) == outputs > 0
        and len(trees) % outputs == 0
        and all(_lightgbm_tree(tree, int(header["max_feature_idx"]) + 1) for tree in trees)
    )


def _lightgbm_tree(tree: Block, width: int) -> bool:
    leaves = int(tree["num_leaves"])
    children = np.concatenate(
        [numbers(tree, "left_child"), numbers(tree, "right_child")]
    )  # leaf i is written as -i - 1
    expected = np.concatenate([np.arange(-leaves, 0), np.arange(1, leaves - 1)])
    bitsets = int(tree["num_cat"])
    boundaries = numbers(tree, "cat_boundaries")
    by_category = numbers(tree, "decision_type") % 2 == 1
    return (
        (leaves == 1 or (leaves > 1 and np.array_equal(np.sort(children), expected)))
        and _within(numbers(tree, "split_feature"), width)
        and _within(numbers(tree, "leaf_features"), width)
        and _within(numbers(tree, "threshold")[by_category], bitsets)
        and len(numbers(tree, "split_feature")) == leaves - 1
        and len(boundaries) == (bitsets + 1 if bitsets else 0)
        and _within(boundaries, len(numbers(tree, "cat_threshold")) + 1)
        and numbers(tree, "num_features").sum() == len(numbers(tree, "leaf_features"))
    )


# A class, the attribute that it has once fitted, and its check. Parts come before the models that call on them.
_CHECKS: list[tuple[str, str, Callable[[Any], bool]]] = [
    ("scipy.sparse._compressed._cs_matrix", "indptr", _sparse),
    ("sklearn.tree._tree.Tree", "node_count", _tree),
    ("sklearn.neighbors._kd_tree.KDTree", "query", _search_tree),
    ("sklearn.neighbors._ball_tree.BallTree", "query", _search_tree),
    ("xgboost.core.Booster", "handle", _xgboost),
    ("sklearn.tree._classes.BaseDecisionTree", "tree_", _decision_tree),
    ("sklearn.ensemble._forest.BaseForest", "estimators_", _forest),
    ("sklearn.neighbors._base.NeighborsBase", "_fit_X", _neighbours),
    ("sklearn.neighbors._classification.KNeighborsClassifier", "_y", _neighbour_labels),
    ("sklearn.neighbors._classification.RadiusNeighborsClassifier", "_y", _neighbour_labels),
    ("sklearn.svm._base.BaseLibSVM", "support_", _libsvm),
    ("sklearn.cluster._kmeans._BaseKMeans", "cluster_centers_", _centres),
    ("sklearn.feature_extraction.text.CountVectorizer", "vocabulary_", _vocabulary),
    ("sklearn.feature_extraction._dict_vectorizer.DictVectorizer", "vocabulary_", _vocabulary),
    ("sklearn.feature_extraction.text.HashingVectorizer", "n_features", _hashing),
    ("sklearn.feature_extraction._hash.FeatureHasher", "n_features", _hashing),
    ("sklearn.preprocessing._encoders.OneHotEncoder", "categories_", _one_hot),
    (
        "sklearn.ensemble._hist_gradient_boosting.gradient_boosting.BaseHistGradientBoosting",
        "_predictors",
        _histogram_boosting,
    ),
    ("sklearn.ensemble._gb.BaseGradientBoosting", "estimators_", _gradient_boosting),
]


def damaged_part(model: Any) -> str | None:
    """The type and place of the first part that is unsafe to predict with."""
    by_type: dict[type, list[tuple[str, Any]]] = {}
    for place, part in parts(model):
        by_type.setdefault(type(part), []).append((place, part))
    for name, fitted, sound in _CHECKS:
        for alike in by_type.values():
            for place, part in alike if is_a(alike[0][1], name) else []:
                if hasattr(part, fitted) and not _passes(sound, part):
                    return f"its {type(part).__name__} at {place}"
    return None


def is_damaged_lightgbm(text: str) -> bool:
    """LightGBM is checked as text, before it loads: once loaded, even writing it out follows its indices."""
    return "\nmax_feature_idx=" in text and not _passes(_lightgbm, text)


def _passes(sound: Callable[[Any], bool], part: Any) -> bool:
    try:
        return sound(part)
    except (AttributeError, LookupError, TypeError, ValueError):  # something is missing, or of the wrong shape
        return False
