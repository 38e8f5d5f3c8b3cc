from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pytest
from lightgbm import LGBMClassifier

from privguard.errors import InputError
from privguard.releasing.export import Exporter, exported
from privguard.releasing.export.lightgbm import LightGbmExporter
from tests.releasing.export.exporting import trained


@dataclass(frozen=True, eq=False)
class Answering(Exporter):
    """Its file answers as a function of the bundle and the rows does."""

    name = file = "made-up"

    answer: Callable = None

    def check(self, design, stack): ...

    def write(self, bundle):
        return {self.file: b""}

    def answers(self, path, bundle, records):
        return self.answer(bundle, records.features)


@pytest.fixture(scope="module")
def boosted(people):
    return trained(people(1000).drop(columns=["job", "town"]), label="income", model=LGBMClassifier(n_estimators=5))


def behind(defense, bundle):
    return replace(bundle, manifest=bundle.manifest.model_copy(update={"defense": defense}))


def accepts(answer, bundle, records):
    try:
        return bool(exported(Answering(answer=answer), bundle, records))
    except InputError as error:
        assert "export was refused" in str(error)
        return False


def test_a_faulty_writer_is_refused(boosted):
    class Faulty(LightGbmExporter):
        def content(self, bundle):
            return super().content(bundle).replace(b"sigmoid:1", b"sigmoid:1.01")

    class Broken(LightGbmExporter):
        def content(self, bundle):
            return b"nothing"

    assert exported(LightGbmExporter(), *boosted)
    with pytest.raises(InputError, match="answers otherwise than the bundle for"):
        exported(Faulty(), *boosted)
    with pytest.raises(InputError, match="fails on the held-out records"):
        exported(Broken(), *boosted)


@pytest.mark.parametrize(
    "fault",
    [
        lambda p: p + 1e-3 * (np.arange(len(p)) == 7)[:, None],
        lambda p: np.where(np.arange(len(p))[:, None] == 7, np.nan, p),
        lambda p: p[:, ::-1],
        lambda p: p[:, 1],
    ],
)
def test_one_wrong_answer_is_enough(boosted, fault):
    assert not accepts(lambda bundle, rows: fault(bundle.predict_proba(rows)), *boosted)


@pytest.mark.parametrize(("moved", "accepted"), [(1, True), (20, False)])
def test_only_a_few_records_may_be_rounded_across_a_threshold(boosted, moved, accepted):
    bundle, records = boosted
    root = bundle.model.booster_.dump_model()["tree_info"][0]["tree_structure"]
    name = records.features.columns[root["split_feature"]]
    is_moved = np.arange(len(records)) < moved
    rows = records.features.assign(**{name: records.features[name].mask(is_moved, root["threshold"])})
    rounded = rows.assign(**{name: rows[name] * (1 + 1e-7 * is_moved)})
    assert (bundle.predict_proba(rounded) != bundle.predict_proba(rows)).any(axis=1).sum() == moved
    assert accepts(lambda *_: bundle.predict_proba(rounded), bundle, replace(records, features=rows)) == accepted


@pytest.mark.parametrize(
    ("defense", "in_the_file", "accepted"),
    [
        ("output-noise:scale=0.3:queries=1", "output-noise:scale=0.3", True),
        ("output-noise:scale=0.3+rounding", "output-noise:scale=0.3+rounding", True),
        ("output-noise:scale=0.3", "output-noise:scale=0.15", False),
        ("output-noise:scale=0.3", "none", False),
        ("rounding", "rounding", True),
        ("rounding", "rounding:decimals=2", False),
    ],
)
def test_the_file_must_have_the_same_defense(boosted, defense, in_the_file, accepted):
    def answer(bundle, rows):
        return behind(in_the_file if bundle.stack.outputs else "none", bundle).predict_proba(rows).astype(np.float32)

    assert accepts(answer, behind(defense, boosted[0]), boosted[1]) == accepted


def test_noise_does_not_hide_a_wrong_model(boosted):
    def answer(bundle, rows):
        return bundle.predict_proba(rows.assign(age=rows.age + 0.5))

    assert not accepts(answer, behind("output-noise:scale=10", boosted[0]), boosted[1])
