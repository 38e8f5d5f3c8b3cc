"""Does a forest leak more when it predicts three labels than when it predicts one, and does DP stop that?"""

from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
from sklearn.ensemble import RandomForestClassifier

import privguard
from benchmarks.common import arguments, print_header, print_row
from privguard.report.text import percents

RECORDS, MEMBERS = 10_000, 6000
LABELS = ["rich", "married", "long hours"]
INPUTS = {0: "age", 1: "employer", 4: "education", 6: "occupation", 8: "race", 9: "sex", 10: "gains", 11: "losses"}


def print_result(name: str, report: Any) -> None:
    point = report.point()
    figures = [percents(cell.tpr["0.01"]) for cell in (point.typical, point.exposed, point.file)]
    print_row(name, f"{point.utility['roc_auc'].value:.3f}", *figures, privguard.gate(report, max_tpr="10%").outcome)


def main() -> None:
    options = arguments(__doc__).parse_args()
    adult = pd.read_csv(options.data / "tables/adult.data", header=None, skipinitialspace=True)
    adult = adult.sample(RECORDS, random_state=options.seed)
    x = pd.get_dummies(adult[list(INPUTS)].rename(columns=INPUTS), dtype=int)
    y = pd.DataFrame(
        dict(zip(LABELS, [adult[14] == ">50K", adult[5] == "Married-civ-spouse", adult[12] > 40], strict=True))
    )
    print_header("Model", "ROC AUC", "Answers", "Answers, exposed", "File", "Gate at 10%")
    for name, labels in {"Forest, one label": y["rich"], "Forest, three labels": y}.items():
        sides = (x[:MEMBERS], labels[:MEMBERS]), (x[MEMBERS:], labels[MEMBERS:])
        forest = RandomForestClassifier(20, min_samples_leaf=3, random_state=options.seed).fit(*sides[0])
        print_result(name, privguard.audit(forest, *sides, models=8, progress=False))
    for defense in ("dp-sgd:epsilon=3", "dp-trees:epsilon=3"):
        with TemporaryDirectory() as folder:
            privguard.train(x, y, defense=defense, holdout=1 - MEMBERS / RECORDS, out=folder, progress=False)
            print_result(f"`{defense}`, three labels", privguard.audit(folder, progress=False))


if __name__ == "__main__":
    main()
