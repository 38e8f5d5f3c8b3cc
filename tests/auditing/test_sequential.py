"""`audit` with limits, on real models."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pytest
import skops.io
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import privguard
from privguard.models.learners.estimators import EstimatorLearner
from privguard.queries import Timing
from tests.builders import objections

RNG = np.random.default_rng(0)
X = RNG.integers(10, size=(4000, 6)).astype(float)
Y = (X[:, 0] + X[:, 1] + 3 * RNG.logistic(size=4000) > 9).astype(int)
MEMBERS, NON_MEMBERS = (X[:2000], Y[:2000]), (X[2000:], Y[2000:])
QUIET = {"progress": False, "no_cache": True}


def stump():
    return DecisionTreeClassifier(max_depth=2, random_state=0).fit(*MEMBERS)


def forest():
    return RandomForestClassifier(10, random_state=0).fit(*MEMBERS)


@pytest.fixture
def fits(monkeypatch):
    """The sizes of the models that privguard trains."""
    sizes = []
    fit = EstimatorLearner.fit

    def counted(self, corpus, recipe, job, advance):
        sizes.append(len(job.members))
        return fit(self, corpus, recipe, job, advance)

    monkeypatch.setattr(EstimatorLearner, "fit", counted)
    return sizes


def test_a_clear_failure_ends_the_run_and_says_what_was_not_measured(fits):
    report = privguard.audit(forest(), MEMBERS, NON_MEMBERS, max_tpr="10%", **QUIET)
    assert report.verdict.outcome == "fail"
    assert report.stopped_early
    assert len(fits) <= 2
    assert "learned" in report.skipped


def test_a_file_that_holds_its_members_rows_fails_with_no_references(fits):
    report = privguard.audit(KNeighborsClassifier(50).fit(*MEMBERS), MEMBERS, NON_MEMBERS, max_tpr="10%", **QUIET)
    assert objections(report.verdict) == {"the model's file": "fail"}
    assert not fits


@pytest.fixture(scope="module")
def gathered():
    """With a limit that 16 references leave open."""
    options = {"max_tpr": "4%", "attack": ["lira", "rmia", "split-points", "joint"], **QUIET}
    return privguard.audit(stump(), (X[:2000], Y[:2000]), (X[2000:2400], Y[2000:2400]), **options), options


def test_further_targets_decide_what_the_references_leave_open(gathered):
    report, options = gathered
    once = privguard.audit(stump(), MEMBERS, (X[2000:2400], Y[2000:2400]), **options | {"max_tpr": None})
    assert set(objections(privguard.gate(once, max_tpr="4%")).values()) == {"undecided"}
    assert report.verdict.passed
    assert report.look > 1
    assert report.point().exposed.non_members > 1.5 * once.point().exposed.non_members
    assert report.point().typical.auc.value == once.point().typical.auc.value
    assert privguard.gate(report, max_tpr="4%").passed


def test_it_stops_when_the_time_is_up(gathered):
    report = privguard.audit(stump(), MEMBERS, (X[2000:2400], Y[2000:2400]), **gathered[1], models=16, time=0.01)
    assert (report.verdict.outcome, report.out_of_time, report.further_targets) == ("undecided", True, 0)
    assert "longer --time" in str(report.verdict)


def test_a_hold_out_that_is_too_small_gives_way_to_the_recipe():
    report = privguard.audit(forest(), MEMBERS, (X[2000:2100], Y[2000:2100]), max_tpr="10%", **QUIET)
    assert (report.route, report.verdict.outcome) == ("recipe", "fail")
    assert "too small" in report.verdict.covers


def test_a_model_that_is_slow_to_train_gets_two_pairs_with_canaries(fits, monkeypatch):
    monkeypatch.setattr(Timing, "ask", lambda *_: {"seconds": np.array(3600)})
    report = privguard.audit(stump(), MEMBERS, NON_MEMBERS, max_tpr="50%", fpr="10%", **QUIET)
    assert len(fits) == 2 + 4
    assert report.verdict.passed
    assert "by canaries in the references" in str(report.verdict)
    assert report.data.used == len(X)


def test_canaries_do_not_pass_a_model_that_memorises_only_its_rare_records():
    """The typical record is safe, so only the bound stands between this tree and a pass."""
    model = DecisionTreeClassifier(max_depth=7, random_state=0).fit(*MEMBERS)
    report = privguard.audit(
        model, MEMBERS, NON_MEMBERS, max_tpr="30%", fpr="10%", models=2, queries_only=True, **QUIET
    )
    assert objections(report.verdict) == {"TPR at 10% FPR, exposed records": "undecided"}


def test_canaries_are_planted_in_a_table_with_categories(people):
    table = people(2000).astype({"job": "category", "town": "category"})
    table = table.assign(age=table.age.round(-1), hours=table.hours.round(-1)).drop(columns="savings")
    model = HistGradientBoostingClassifier(max_iter=3, max_depth=1).fit(
        table[:1000].drop(columns="income"), table.income[:1000]
    )
    limits = {"max_tpr": "90%", "fpr": "10%", "by": "job"}
    report = privguard.audit(model, table[:1000], table[1000:], label="income", models=2, **limits, **QUIET)
    assert set(report.point().canaries.kinds) == {"mislabelled", "out-of-distribution", "rare-values"}


def test_a_guarantee_within_the_limits_trains_no_references(tmp_path, no_plots):
    options = {"defense": "dp-trees:epsilon=1", "max_tpr": "10%", "public_classes": True, "out": tmp_path}
    assert privguard.train(X + RNG.random(X.shape), Y, **options, **QUIET).verdict.basis == "proved"
    report = privguard.read_report(tmp_path / "audit")
    assert report.references == 0
    assert [check.name for check in report.point().checks if check.passed] == ["privacy claim"]
    assert "faults" not in report.summary


@pytest.mark.parametrize("example", ["github-actions.yml", "gitlab-ci.yml"])
def test_a_ci_example_is_one_command_that_gives_the_verdict(example, run, people, no_plots):
    text = (Path(__file__).parents[2] / "examples/ci" / example).read_text()
    [command] = re.findall(r"privguard (audit .*)", re.sub(r"\n +--", " --", text))
    words = shlex.split(command.replace("$GITHUB_STEP_SUMMARY", "summary.md"))
    table = people(2000)[["age", "hours", "savings", "income"]]
    table[:1000].to_csv("train.csv", index=False)
    table[1000:].to_csv("test.csv", index=False)
    model = RandomForestClassifier(10, random_state=0).fit(table.iloc[:1000, :3], table["income"][:1000])
    skops.io.dump(model, "model.skops")
    Path("policy.toml").write_text('max-tpr = "10%"\n[about]\nname = "Income model"\n')
    assert run(*words)[0] == 1
    assert json.loads(Path("audit/verdict.json").read_text())["outcome"] == "fail"
    assert "Income model" in Path("audit/verdict.html").read_text()
    assert "fail" in Path(words[-1]).read_text().lower()

    passed = Path("audit/verdict.json").read_text().replace('"fail"', '"pass"')
    for mistake in (["--mistyped"], ["--config", "missing.toml"]):
        Path("audit/verdict.json").write_text(passed)
        assert run(*words, *mistake)[0] == 2
        assert '"pass"' not in "".join(file.read_text() for file in Path("audit").glob("verdict.json"))
    Path("audit/verdict.json").write_text(passed)
    with pytest.raises(privguard.InputError, match="five"):
        privguard.audit("model.skops", max_tpr="five", out="audit")
    assert not Path("audit/verdict.json").exists()
