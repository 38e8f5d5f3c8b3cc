import re

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OrdinalEncoder

import privguard

SECRET = "Qzx9secret"


def test_a_rare_value_appears_nowhere_outside_private(people, run, tmp_path):
    """It also shows that what a command says of the data cannot drive the terminal."""
    table = people(900)
    table["income"] = np.where(table["income"] == "high", "high", "[/bold]\x1b[31m")
    table.loc[:2, "town"] = table.loc[3:5, "income"] = SECRET
    table.loc[6, "savings"] = 918273645
    table.to_csv("people.csv", index=False)
    small = ["--models", 4, "--epochs", 3, "--hidden", 16, "--defense", "dp-sgd:epsilon=8"]
    code, printed = run("compare", "people.csv", "--label", "income", *small, "--out", "compare")
    assert code == 0
    assert "[/bold]\\x1b[31m" in printed and "\x1b" not in printed

    common = {"label": "income", "progress": False}
    encoder = OrdinalEncoder(handle_unknown="use_encoded_value", unknown_value=-1)
    model = make_pipeline(encoder, RandomForestClassifier(3, random_state=0))
    model.fit(table.iloc[:550, :-1], table["income"][:550])
    audit = privguard.audit(model, table[:550], table[550:], models=4, by=["town", "savings"], out="audit", **common)
    attacker = {"probes": 10, "shadow_models": 2, "shadow_updates": 100, "target_updates": 50, "weight_updates": 50}
    privguard.audit_updates(table, update_size=1, defense="none", hidden=16, **attacker, out="updates", **common)
    privguard.train(table.drop(index=[3, 4, 5]), epochs=3, hidden=16, out="train", **common)

    files = [file for file in tmp_path.glob("*/**/*") if file.is_file()]
    holders = [file for file in files if re.search(f"{SECRET}|918273645".encode(), file.read_bytes(), re.I)]
    assert len(files) > 25
    assert holders and all(file.parent.name == "private" for file in holders)
    assert audit.point().breakdowns[0].withheld == 1
