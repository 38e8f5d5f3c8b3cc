"""The learned attack against RMIA and LiRA, in TPR at 1% FPR on typical records, with 16 models and with 6."""

from benchmarks.common import Bench, arguments, print_header, print_row
from privguard.report.text import percents
from privguard.training.run.cache import Cache

SETTINGS = [
    ("location", "mlp", None),
    ("fashion", "mlp", 12_500),
    ("adult", "forest", None),
    ("cifar-small", "cnn", None),
]


def main() -> None:
    options = arguments(__doc__).parse_args()
    print_header("Data, model", "Accuracy", "RMIA, 16", "LiRA, 16", "learned, 16", "Ratio", "learned, 6", "Ratio")
    for data, model, records in SETTINGS:
        bench = Bench.of(data, options, model, records)
        logits = bench.train(store=Cache.at(None))
        runs = [("rmia", 16), ("lira", 16), ("learned", 16), ("learned", 6)]
        rmia, lira, learned, few = (bench.trials(logits[:count], name).tpr(0.01) for name, count in runs)
        better = max(rmia.value, lira.value)
        print_row(
            f"{data}, {model}",
            f"{bench.accuracy(logits):.1%}",
            *map(percents, (rmia, lira, learned)),
            f"{learned.value / better:.2f}",
            percents(few),
            f"{few.value / better:.2f}",
        )


if __name__ == "__main__":
    main()
