import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from privguard.bundle.holdout import public_view
from privguard.data import load_dataset
from privguard.data.encoding.declared import Declared
from privguard.training.dp.encoder import Budget, Mechanism, private_statistics


def learn(source, declared=None, epsilon=2.0, decimal=None):
    dataset = public_view(load_dataset(source, label="income", decimal=decimal), with_ids=True)
    budget = Budget(epsilon, 1e-6, np.random.default_rng(0))
    return private_statistics(dataset, declared or Declared(), budget, 1.0, decimal)


@pytest.fixture
def varied(people):
    rng = np.random.default_rng(0)
    return people(3000).assign(
        line=np.arange(3000),
        amount=rng.integers(3000, size=3000),
        ticket_id=rng.permutation(10**6)[:3000],
        ward_id=rng.integers(3, size=3000),
        remark=[f"seen on round number {number}" for number in range(3000)],
        nothing=np.nan,
        rooms=rng.choice(["1", "2", "3 or more"], 3000),
        weight=np.where(rng.random(3000) < 0.6, "refused", rng.normal(70, 9, 3000).round(2).astype(str)),
        grade=pd.Categorical(rng.integers(3, size=3000)),
        smoker=rng.random(3000) < 0.3,
        month=rng.choice(["01/02/2024", "01/03/2024"], 3000),
        seen=pd.date_range("2015-01-01", periods=3000).strftime("%m/%d/%Y"),
    )


@pytest.mark.parametrize("case", ["varied", "words", "declared", "partly declared"])
def test_the_private_encoder_spends_no_more_than_its_budget(case, varied, monkeypatch):
    """The noise of every release is added up as Gaussian DP, and priced by the closed form."""
    spent, exposures, inside = [], [], []
    noisy, histogram = Mechanism.noisy, Mechanism.histogram

    def one_sum(self, total):
        spent.extend([] if inside else [self.sigma**-2])
        return noisy(self, total)

    def one_histogram(self, values):
        spent.append(self.sigma**-2)  # a record is in one bin
        exposures.append(self.delta)
        inside.append(True)
        return (histogram(self, values), inside.pop())[0]

    monkeypatch.setattr(Mechanism, "noisy", one_sum)
    monkeypatch.setattr(Mechanism, "histogram", one_histogram)
    columns = {"words": ["job", "income"], "declared": ["age", "income"]}.get(case, list(varied))
    learn(varied[columns], Declared(columns={"age": {"range": (0, 100)}} if "declared" in case else {}))
    mu = np.sqrt(sum(spent))
    delta = norm.cdf(mu / 2 - 2 / mu) - np.exp(2) * norm.cdf(-mu / 2 - 2 / mu)
    assert delta > 1e-7  # and little is wasted
    assert delta + sum(exposures) <= 1e-6


def test_a_value_of_one_record_is_named_no_more_often_than_delta():
    mechanism = Mechanism(2.0, 0.02, np.random.default_rng(0))
    assert len(mechanism.histogram(np.arange(20_000))) / 20_000 == pytest.approx(0.02, abs=0.004)


def test_noisy_counts_find_what_each_column_is(varied):
    found = learn(varied, epsilon=4.0)
    columns = {column.name: column for column in found.encoder.columns}
    assert found.blind == ("line", "ticket_id", "remark", "nothing")
    categories = [name for name, column in columns.items() if column.kind == "categorical"]
    assert categories == ["job", "town", "ward_id", "rooms", "grade", "month"]
    assert set(columns["job"].values) == {"clerk", "cook", "nurse", "pilot"}
    assert columns["seen"].order == "mdy"
    measured = (columns["age"].center, columns["age"].scale, columns["weight"].center, found.records)
    assert measured == pytest.approx((40, 12, 70, 3000), rel=0.25)


def test_a_category_keeps_its_commonest_spelling(people):
    written = np.random.default_rng(0).choice(["HS-grad", "hs-grad", "admin.", "on_call"], 3000, p=[0.4, 0.2, 0.2, 0.2])
    [column] = learn(people(3000)[["income"]].assign(job=[*written[1:], "ADMIN"])).encoder.columns
    assert sorted(column.values) == ["HS-grad", "admin.", "on_call"]


def test_the_decimal_mark_is_learned_across_a_file_unless_it_is_given(people, tmp_path):
    table = people(3000).assign(dose=np.random.default_rng(0).uniform(1, 9, 3000))
    table["dose"] = table["dose"].map("{:.3f}".format).str.replace(".", ",")
    table.to_csv(tmp_path / "t.csv", index=False, sep=";", decimal=",")
    assert learn(tmp_path / "t.csv").encoder.columns[-1].center == pytest.approx(5, rel=0.2)
    assert learn(tmp_path / "t.csv", decimal=".").encoder.columns[-1].center == pytest.approx(5000, rel=0.2)
    dose = learn(tmp_path / "t.csv", Declared(columns={"dose": {"range": (0, 8)}})).encoder.columns[-1]
    assert (dose.center, dose.decimal) == (4, ",")
