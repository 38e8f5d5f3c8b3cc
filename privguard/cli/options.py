"""The flags that several commands share. Defaults live in the settings, so that a config file can set them."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

DATA, MODEL, ATTACKS, RUN = "Data", "Model and recipe", "Attacks", "Run"


def flag(panel: str, metavar: str | None, text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=text, rich_help_panel=panel, show_default=False)


Data = Annotated[
    str | None,
    Argument(
        help="digits (the default), mnist, fashion-mnist, cifar10, cifar100, a table, an .npz with X and y, "
        "or a folder of class folders of images.",
        show_default=False,
    ),
]
Label = Annotated[str | None, flag(DATA, "COLUMN", "The class column, by name or by number from 1.")]
Group = Annotated[str | None, flag(DATA, "COLUMN", "The column that names the person.")]
Drop = Annotated[list[str] | None, flag(DATA, "COLUMN", "A column to leave out. Repeatable.")]
Header = Annotated[int | None, flag(DATA, "LINE", "The line of a table's column names, or 0 for none, if unclear.")]
Decimal = Annotated[str | None, flag(DATA, "MARK", "A table's decimal mark, . or , if unclear.")]
DataDir = Annotated[Path | None, flag(DATA, "DIR", "Where torchvision's datasets are, or are downloaded to.")]
Records = Annotated[int | None, flag(DATA, "N", "Use a random N records.")]

Model = Annotated[
    str | None,
    flag(
        MODEL,
        "NAME",
        "logistic, mlp (the default), cnn, tanh-cnn, resnet, forest, boosting, module:factory or file.py:factory.",
    ),
]
Hidden = Annotated[int | None, flag(MODEL, "N", "Units in the hidden layer of mlp and cnn; 128 by default.")]
Epochs = Annotated[int | None, flag(MODEL, "N", "Passes over the data; by default it follows the data's size.")]
BatchSize = Annotated[int | None, flag(MODEL, "N", "Records per step. DP-SGD has its own.")]
Lr = Annotated[float | None, flag(MODEL, "RATE", "Adam's learning rate; 0.001 by default. DP-SGD has its own.")]
Augment = Annotated[bool | None, flag(MODEL, None, "Flip and shift images in training.", "--augment")]
Defenses = Annotated[
    list[str] | None,
    flag(MODEL, "SPEC", "Such as dp-sgd:epsilon=1,3,8; + stacks defenses. Repeatable. The default is a sweep."),
]

Attacks = Annotated[list[str] | None, flag(ATTACKS, "NAME", "Repeatable. The default is every attack that applies.")]
Models = Annotated[int | None, flag(ATTACKS, "K", "Models per point, in complementary pairs; 16 by default.")]
Fprs = Annotated[
    list[str] | None,
    flag(ATTACKS, "RATE", "Adds a false-positive rate to 10%, 1% and 0.1%, and makes it the headline. Repeatable."),
]

LIMITS = "Limits"
MaxTpr = Annotated[
    str | None, flag(LIMITS, "RATE", "The most members that an attack may find at the FPR, as 10% or 0.1.")
]
MaxAuc = Annotated[str | None, flag(LIMITS, "AUC", "The highest AUC that an attack may reach.")]
MaxEpsilon = Annotated[float | None, flag(LIMITS, "EPS", "The largest epsilon. A model with no guarantee fails.")]
MinAccuracy = Annotated[str | None, flag(LIMITS, "RATE", "The least accuracy.")]
PolicyFile = Annotated[Path | None, flag(LIMITS, "FILE", "A TOML file of limits. Flags win.")]

CacheDir = Annotated[Path | None, flag(RUN, "DIR", "Where finished models are cached; ~/.cache/privguard by default.")]
NoCache = Annotated[bool | None, flag(RUN, None, "Neither read nor write the cache.", "--no-cache")]
Scheduler = Annotated[str | None, flag(RUN, "ADDRESS", "Train on this Dask cluster, which is sent the data.")]
Seed = Annotated[int | None, flag(RUN, "N", "The same seed gives the same report; 0 by default.")]
Device = Annotated[str | None, flag(RUN, "NAME", "auto (the default), cpu, cuda or cuda:N.")]
Out = Annotated[Path | None, flag(RUN, "DIR", "The report folder; privguard-report by default.")]
Config = Annotated[Path | None, flag(RUN, "FILE", "A TOML file with the same names as these options. Flags win.")]


def chosen(parameters: dict[str, Any]) -> dict[str, Any]:
    """The parameters that were on the command line."""
    return {name: value for name, value in parameters.items() if value not in (None, [], ())}


def given(parameters: dict[str, Any], out: str) -> dict[str, Any]:
    """A command's parameters as keywords of the Python API, with `out` as the folder if nothing names one."""
    from privguard.settings.options import read_toml

    stored = read_toml(parameters["config"]) if parameters["config"] else {}
    folder = next((value for name, value in stored.items() if name.lower() == "out"), out)
    return {"out": folder} | chosen(parameters)
