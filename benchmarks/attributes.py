"""Attribute inference on Adult: a default forest, the same on other records, and a network under DP."""

import tempfile

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

import privguard
from benchmarks.common import arguments, print_header, print_row
from benchmarks.safe_models import NAMES, QUIET
from privguard.report.text import percent, percents

OPTIONS = QUIET | {"secret": ["job", "marital", "race"], "models": 8, "attack": "loss"}


def forest(table: pd.DataFrame) -> object:
    x = table.drop(columns="income")
    texts = (OneHotEncoder(handle_unknown="ignore", sparse_output=False), list(x.select_dtypes(exclude="number")))
    model = make_pipeline(make_column_transformer(texts, remainder="passthrough"), RandomForestClassifier())
    return model.fit(x, table["income"])


def main() -> None:
    options = arguments(__doc__).parse_args()
    adult = pd.read_csv(options.data / "tables/adult.data", names=NAMES, skipinitialspace=True).drop_duplicates()
    adult = adult.sample(18_000, random_state=options.seed)
    members, others, strangers = adult[:6000], adult[6000:12_000], adult[12_000:]
    reports = {
        name: privguard.audit(forest(table), members, others, label="income", **OPTIONS)
        for name, table in {"forest": members, "forest of other records": strangers}.items()
    }
    with tempfile.TemporaryDirectory() as folder:
        defense = "dp-sgd:epsilon=1"
        privguard.train(adult[:12_000], label="income", defense=defense, holdout=0.5, out=folder, progress=False)
        reports["mlp, epsilon 1"] = privguard.audit(folder, **OPTIONS)
    print_header("Model", "Column", "Members", "No model", "Non-members", "Gain", "Surest: members", "Surest: no model")
    for name, report in reports.items():
        for secret in report.point().secrets:
            every, surest = secret.everyone, secret.surest
            shares = [percent(one.value) for one in (every.attack, every.imputer, every.non_members)]
            sure = [percent(one.value) for one in (surest.attack, surest.imputer)]
            print_row(name, secret.column, *shares, percents(every.gain), *sure)


if __name__ == "__main__":
    main()
