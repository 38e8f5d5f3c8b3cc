"""Audits of default regressors on California housing, with 16,000 members and the rest held out."""

import numpy as np
from lightgbm import LGBMRegressor
from sklearn.ensemble import RandomForestRegressor
from sklearn.linear_model import Ridge

import privguard
from benchmarks.common import arguments, encoded, print_header, print_row
from privguard.report.text import decimals, percents

MODELS = {"ridge": Ridge(), "LightGBM": LGBMRegressor(verbose=-1), "random forest": RandomForestRegressor()}


def main() -> None:
    options = arguments(__doc__).parse_args()
    x, y = encoded("housing", options.data, 20_640, options.seed)
    members, others = np.split(np.random.default_rng(options.seed).permutation(len(y)), [16_000])
    print_header("Model", "R²", "Loss attack", "LiRA", "Answers", "Answers, exposed", "File", "Gate")
    for name, model in MODELS.items():
        sides = (x[members], y[members]), (x[others], y[others])
        report = privguard.audit(model.fit(*sides[0]), *sides, no_cache=True, progress=False)
        point = report.point()
        figures = point.typical.attacks["loss"], point.typical.attacks["lira"], point.typical, point.exposed, point.file
        tprs = (percents(one.tpr["0.01"]) for one in figures)
        print_row(name, decimals(point.utility["r2"]), *tprs, privguard.gate(report, max_tpr="10%").outcome)


if __name__ == "__main__":
    main()
