"""Every defense on Location-30, Adult and Fashion-MNIST, against the strongest attack. It saves each chart."""

from pathlib import Path

import privguard
from benchmarks.common import arguments, print_header, print_row, source
from privguard.rendering.folder import render_files
from privguard.rendering.tables import main_table
from privguard.report.schema import MembershipReport

DEFENSES = ["dp-sgd:epsilon=1,8", "weight-decay:strength=0.01", "dropout:rate=0.8", "label-smoothing", "early-stopping"]
DEFENSES += [
    "hamp",
    "memguard",
    "output-noise:scale=0.1:queries=20",
    "top-k:k=1",
    "rounding",
    "temperature",
    "label-only",
]
# records, and RelaxLoss's alpha, which has to lie above the loss that training would reach
DATA = {"location": (None, 1.0), "adult": (16_000, 0.35), "fashion": (12_500, 0.5)}


def publish(name: str, report: MembershipReport, folder: Path) -> None:
    (folder / f"leaderboard-{name}.png").write_bytes(render_files(report)["tradeoff.png"])
    table = main_table(report, with_auc=False)
    print(f"\n{name}: {report.summary}")
    print_header(*table.header)
    for row in table.rows:
        print_row(f"`{row[0]}`", *row[1:])


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--out", type=Path, default=Path("reports"))
    options = parser.parse_args()
    for data, (records, alpha) in DATA.items():
        run = {"records": records, "seed": options.seed, "device": options.device, "progress": False}
        report = privguard.compare(**source(data, options.data), **run, defense=[*DEFENSES, f"relaxloss:alpha={alpha}"])
        publish(data, report, options.out)


if __name__ == "__main__":
    main()
