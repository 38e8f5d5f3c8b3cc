"""Write the files that docs/tutorial.md starts from: a table of made-up people, its two parts, and a model."""

import numpy as np
import pandas as pd
import skops.io
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

ROWS = 4000
rng = np.random.default_rng(0)
age = rng.integers(18, 70, ROWS)
hours = rng.normal(38, 9, ROWS).round()
job = rng.integers(4, size=ROWS)
savings = rng.lognormal(8, 1, ROWS).round(2)
earnings = (age - 44) / 12 + (hours - 38) / 9 + (job - 1.5) / 2 + np.log(savings / 3000) + rng.logistic(size=ROWS)
people = pd.DataFrame(
    {
        "age": age,
        "hours": hours,
        "job": np.array(["clerk", "cook", "nurse", "pilot"])[job],
        "savings": savings,
        "income": np.where(earnings > 0.5, "high", "low"),
    }
)
train, test = people[:3000], people[3000:]
people.to_csv("people.csv", index=False)
train.to_csv("train.csv", index=False)
test.to_csv("test.csv", index=False)

encoder = make_column_transformer((OneHotEncoder(), ["job"]), remainder="passthrough")
model = make_pipeline(encoder, RandomForestClassifier(20, min_samples_leaf=20, random_state=0))
model.fit(train.drop(columns="income"), train["income"])
skops.io.dump(model, "model.skops")

for name, rows in {"train.csv": train, "test.csv": test}.items():
    accuracy = model.score(rows.drop(columns="income"), rows["income"])
    print(f"Accuracy on {name}: {accuracy:.1%}")
