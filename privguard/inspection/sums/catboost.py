"""A CatBoost file stores its leaves' weights and values, and tables that count the members of each category."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from privguard.frameworks.covers import cover_noise
from privguard.frameworks.ensembles.base import Tree, constrains, has_covers
from privguard.frameworks.ensembles.catboost import CatBoostTrees
from privguard.frameworks.ensembles.catboost_json import takes_texts
from privguard.inspection.equations.systems import Equations, LeafSums, StoredSums, leaf_equations, leaf_terms
from privguard.inspection.sums.boosting import ENOUGH_EQUATIONS, for_share
from privguard.inspection.sums.catboost_leaves import Leaves
from privguard.inspection.sums.forests import MOST_TERMS, TOO_MANY
from privguard.inspection.sums.records import FittedCandidates
from privguard.inspection.sums.steps import MOST_UNREAD
from privguard.inspection.sums.stripped import stripped_equations

ROUNDING = 1e-9
_LOSSES = ("Logloss", "CrossEntropy", "MultiClass", "RMSE")
_READ_SETTINGS = {"leaf_estimation_method": "Newton", "langevin": False, "model_shrink_rate": 0, "task_type": "CPU"}
_TEXTS = "no attack can read what CatBoost keeps of texts and embeddings. Train it without those columns"
_ORDERED = (
    "its trees split on target statistics, which training worked out in a random order, so its leaves' values cannot "
    "be read. Train it with a one_hot_max_size as large as any column's number of categories"
)
_SCORES = "no attack reads the {:,} scores that it kept from its training. privguard strip removes them"

Sums = tuple[list[LeafSums], list[LeafSums]]  # counts, and balances of gradients


def read_catboost(model: Any, records: FittedCandidates) -> StoredSums:
    if takes_texts(model):
        return StoredSums(unread=_TEXTS)
    ensemble = CatBoostTrees(model)
    is_stripped = ensemble.is_stripped
    unread = why_values_are_unread(ensemble, records)
    covers, others, is_whole = first_sums(
        sums_by_round(ensemble, records, not unread), records, is_exact=not is_stripped
    )
    if ensemble.has_tables and not is_stripped:
        others += first_sums(_table_sums(ensemble, records), records, is_exact=True)[0]
    if not (unread or is_whole):
        unread = TOO_MANY
    if not unread and ensemble.stored_scores > MOST_UNREAD * records.members:
        unread = _SCORES.format(ensemble.stored_scores)
    if not (covers or others):
        return StoredSums([], unread)
    if is_stripped:
        noise = cover_noise(ensemble.unit, len(ensemble.trees))
        return StoredSums([stripped_equations(covers, others, noise, 0, records.share)], unread)
    equations = Equations(*leaf_equations(covers + others), "exact", ROUNDING, records.share)
    return StoredSums([for_share(equations, covers[0]) if covers else equations], unread)


def why_values_are_unread(ensemble: CatBoostTrees, records: FittedCandidates) -> str | None:
    settings = ensemble.model.get_all_params()
    if ensemble.has_tables:
        return _ORDERED
    if settings["loss_function"] not in _LOSSES or ensemble.outputs not in (1, records.one_hot.shape[1]):
        return f"its leaves' values can be read only with the losses {', '.join(_LOSSES)}"
    if constrains(settings.get("monotone_constraints")):
        return (
            "its monotone constraints keep its leaves' values from being read. Train it without them, or use LightGBM"
        )
    if ensemble.model.get_scale_and_bias()[0] != 1 or not ensemble.rounds[0].covers.any():
        return "it was rescaled or lacks its leaves' weights, so their values cannot be read. Save it as it was trained"
    wanted = _READ_SETTINGS | ({"leaf_estimation_iterations": 1} if ensemble.outputs > 1 else {})
    changes = [f"{name}={value}" for name, value in wanted.items() if settings.get(name, value) != value]
    return f"its leaves' values can be read only if it is trained with {' and '.join(changes)}" if changes else None


def first_sums(by_part: Iterator[Sums], records: FittedCandidates, is_exact: bool) -> tuple[*Sums, bool]:
    """As many as tell something and fit in memory, and whether those are all that tell something."""
    counts: list[LeafSums] = []
    balances: list[LeafSums] = []
    equations = terms = 0
    for its_counts, its_balances in by_part:
        counts += its_counts
        balances += its_balances
        equations += sum(len(part.reached) for part in its_counts + its_balances)
        terms += sum(part.terms.nnz for part in its_counts + its_balances)
        if is_exact and equations > ENOUGH_EQUATIONS * len(records):
            break
        if terms > MOST_TERMS:
            return counts, balances, False
    return counts, balances, True


def sums_by_round(ensemble: CatBoostTrees, records: FittedCandidates, with_values: bool) -> Iterator[Sums]:
    """For each round. Whatever target statistics a member had in training, it kept its cell of the other splits."""
    settings, outputs, is_stripped = ensemble.model.get_all_params(), ensemble.outputs, ensemble.is_stripped
    rate, steps = settings["learning_rate"], settings["leaf_estimation_iterations"]
    totals = [_totals(tree, is_stripped) for tree in ensemble.rounds]
    weights, l2 = np.ones(len(records)), settings["l2_leaf_reg"]
    if len(by_class := settings.get("class_weights", ())) == records.one_hot.shape[1]:
        weights = records.one_hot @ by_class
        l2 *= np.median([covers.sum() for covers in totals]) / records.members  # the members' mean weight
    rounding = ensemble.step / np.sqrt(12) if is_stripped else 0
    margins = np.zeros((len(records), outputs)) + ensemble.model.get_scale_and_bias()[1]
    applied = islice(ensemble.apply(records.inputs), 0, None, outputs)
    by_round = zip(ensemble.rounds, totals, applied, ensemble.cells(), strict=True)
    for index, (tree, covers, reached, cells) in enumerate(by_round):
        nodes = len(tree)
        counts, balances = [], []
        if has_covers(tree.covers):
            counts.append(LeafSums(leaf_terms(cells[reached], weights, nodes), np.bincount(cells, covers, nodes)))
        if with_values:
            shares = np.minimum(covers / np.bincount(reached, weights, nodes).clip(ROUNDING), 1)
            leaves = Leaves(records, weights, margins, reached, tree.values / rate, shares, l2)
            for balance in leaves.after_one_step() if steps == 1 else leaves.after_steps(steps):
                # Earlier leaves' rounding is in the margins, and overlaps a leaf's own in part.
                error = rounding * np.hypot(balance.by_move / rate, balance.by_margin * np.sqrt(index / 4))
                error = np.hypot(error, balance.error)
                size = error if is_stripped else error / np.sqrt(ROUNDING)
                balances.append(LeafSums(leaf_terms(reached, balance.terms, nodes), balance.stored, size))
            margins = margins + tree.values[reached]
        yield counts, balances


def _totals(tree: Tree, is_stripped: bool) -> np.ndarray:
    """[node]: the weight of each leaf's members. A stripped leaf with none has the cover 1 and the value 0."""
    is_empty = is_stripped & (tree.covers == 1) & ~tree.values.any(axis=1)
    return np.where(tree.is_leaf & ~is_empty, tree.covers, 0)


def _table_sums(ensemble: CatBoostTrees, records: FittedCandidates) -> Iterator[Sums]:
    """A category with no row has no members. A table that was cut short has merged some rows, and is passed over."""
    settings = ensemble.model.get_all_params()
    for table, keys in ensemble.tables(records.inputs):
        counts_outsiders = table.kind == "Counter" and settings.get("counter_calc_method") == "Full"
        if counts_outsiders or len(table.keys) >= settings.get("ctr_leaf_count_limit", np.inf):
            continue
        is_by_class = table.counts.shape[1] == records.one_hot.shape[1]
        counts = table.counts if is_by_class else table.counts.sum(axis=1, keepdims=True)
        groups, distinct = pd.factorize(keys)
        stored = pd.DataFrame(counts, table.keys).reindex(distinct, fill_value=0).to_numpy(np.float64)
        rows = groups * counts.shape[1] + (records.one_hot.argmax(axis=1) if is_by_class else 0)
        yield [LeafSums(leaf_terms(rows, records.one_hot.sum(axis=1), stored.size), stored.ravel())], []
