"""Make what a team would bring to the gate: a LightGBM model in its own format, and records split by time.

    python examples/readmission.py [diabetic_data.csv]
    privguard audit readmission.txt --members train.csv --non-members later.csv --label readmitted --by race
    privguard gate privguard-audit --max-tpr 10% --min-utility 0.6 --artifact readmission.txt  # exits 1

With no argument the hospital visits are made up. The file is UCI's diabetes readmissions (Strack et al. 2014).
"""

import sys
import warnings

import lightgbm
import numpy as np
import pandas as pd


def made_up(rows=2000):
    rng = np.random.default_rng(0)
    visits = pd.DataFrame(
        {
            "encounter_id": np.arange(rows),
            "patient_nbr": rng.integers(2 * rows, size=rows),
            "race": rng.choice(["A", "B", "C"], rows, p=[0.7, 0.2, 0.1]),
            "diagnosis": np.char.add("D", rng.integers(30, size=rows).astype(str)),
            "earlier_visits": rng.poisson(1, rows),
            "lab_procedures": rng.normal(np.linspace(35, 55, rows), 10).round(),  # practice drifts
            "medications": rng.poisson(15, rows),
        }
    )
    risk = visits["earlier_visits"] + visits["diagnosis"].str.endswith("7") + rng.logistic(size=rows)
    return visits.assign(readmitted=np.where(risk > 3.2, "<30", "NO"))


def main(file=None):
    visits = made_up() if file is None else pd.read_csv(file, na_values="?", low_memory=False)
    visits = visits.sort_values("encounter_id").assign(readmitted=(visits["readmitted"] == "<30").astype(int))
    x = visits.drop(columns=["encounter_id", "patient_nbr", "readmitted"])
    x = x.astype({name: "category" for name in x if x[name].dtype.kind not in "if"})
    y = visits["readmitted"]
    trained, watched = int(0.75 * len(x)), int(0.8 * len(x))
    model = lightgbm.LGBMClassifier(n_estimators=1000, learning_rate=0.05, class_weight="balanced", verbose=-1)
    with warnings.catch_warnings(action="ignore"):
        model.fit(
            x[:trained],
            y[:trained],
            eval_set=[(x[trained:watched], y[trained:watched])],
            eval_metric="auc",
            callbacks=[lightgbm.early_stopping(20, first_metric_only=True, verbose=False)],
        )
    model.booster_.save_model("readmission.txt")
    visits[:trained].to_csv("train.csv", index=False)
    visits[watched:].to_csv("later.csv", index=False)
    return model


if __name__ == "__main__":
    main(*sys.argv[1:])
