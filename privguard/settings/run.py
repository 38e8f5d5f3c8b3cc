"""The options that several commands share, and how a report records them."""

import shlex
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal, Self, cast

from pydantic import AfterValidator, Field

from privguard.errors import InputError
from privguard.paths import shareable
from privguard.settings.flag import Flag, Panel, flag_name
from privguard.settings.options import Many, Options
from privguard.settings.policy import MetricName
from privguard.settings.rates import HEADLINE_FPR, STANDARD_FPRS, Fpr

CACHE_GIGABYTES = 10.0
# Where a run happens does not change its result.
_PLACES = {"out", "progress", "cache_dir", "cache_size", "no_cache", "scheduler"}

Column = str | int
Source = Any  # a built-in name, a path, `file.py:name`, or in Python the object itself

Tune = Literal["head", "lora", "all"]
LossOn = Literal["replies", "all"]

Data = Annotated[
    Source,
    Flag(
        None,
        "DATA",
        "digits (the default), mnist, fashion-mnist, cifar10, cifar100, a table, an .npz with X and y, "
        "or a folder of class folders of images.",
    ),
]
Records = Annotated[int | None, Field(gt=0), Flag(Panel.DATA, "N", "Use a random N records.")]
Model = Annotated[
    Source,
    Flag(
        Panel.MODEL,
        "NAME",
        "logistic, mlp (the default), cnn, tanh-cnn, resnet, forest, boosting, a pretrained hf:NAME or timm:NAME, "
        "module:factory, file.py:factory, or a trained model's file for its recipe.",
        first=True,
    ),
]
Defenses = Annotated[
    list[str],
    Many,
    Flag(
        Panel.MODEL,
        "SPEC",
        "Such as dp-sgd:epsilon=1,3,8; + stacks defenses. Repeatable. The default is a sweep.",
        repeatable=True,
        first=True,
    ),
]
Attacks = Annotated[
    list[str],
    Many,
    Flag(
        Panel.ATTACKS, "NAME", "An attack to run; by default, all that apply. Repeatable.", repeatable=True, first=True
    ),
]
ConfigFile = Annotated[
    Path | None, Flag(Panel.GENERAL, "FILE", "A TOML file with the same names as these options. Flags win.")
]


def _one_or_several(label: Column | list[Column] | None) -> Column | list[Column] | None:
    """The command line gives a list even for one label. A column that is named twice is still one."""
    if not isinstance(label, list):
        return label
    columns = list(dict.fromkeys(label))
    if len(columns) > 1:
        return columns
    return columns[0] if columns else None


class RunSettings(Options):
    default_out: ClassVar[str]  # on the command line; in Python, nothing is written without `out`

    label: Annotated[
        Column | list[Column] | None,
        AfterValidator(_one_or_several),
        Flag(
            Panel.DATA,
            "COLUMN",
            "The label's column, by name or by number from 1. Repeat it for several yes-or-no labels.",
            repeatable=True,
        ),
    ] = None
    task: Annotated[
        str | None,
        Flag(
            Panel.DATA,
            "NAME",
            "classification, regression, multilabel or language-model, if the model and the labels do not show it.",
        ),
    ] = None
    group: Annotated[Column | None, Flag(Panel.DATA, "COLUMN", "The column that names the person.")] = None
    drop: Annotated[
        list[Column], Many, Flag(Panel.DATA, "COLUMN", "A column to leave out. Repeatable.", repeatable=True)
    ] = []
    text: Annotated[Column | None, Flag(Panel.DATA, "COLUMN", "The column of text that the model reads.")] = None
    header: Annotated[
        int | None,
        Field(ge=0),
        Flag(Panel.DATA, "LINE", "The line of a table's column names, or 0 for none, if unclear."),
    ] = None
    decimal: Annotated[
        Literal[".", ","] | None, Flag(Panel.DATA, "MARK", "A table's decimal mark, . or , if unclear.")
    ] = None
    data_dir: Annotated[
        Path | None, Flag(Panel.DATA, "DIR", "Where torchvision's datasets are, or are downloaded to.")
    ] = None
    seed: Annotated[
        int, Field(ge=0, lt=2**32), Flag(Panel.RUN, "N", "The same seed gives the same report; {default} by default.")
    ] = 0
    device: Annotated[str, Flag(Panel.RUN, "NAME", "auto (the default), cpu, cuda or cuda:N.")] = "auto"
    out: Annotated[Path | None, Flag(Panel.GENERAL, "DIR", "The report folder; {settings.default_out} by default.")] = (
        None
    )
    progress: bool = True

    def reading(self) -> dict[str, Any]:
        """The keywords of the data loaders."""
        names = ("label", "task", "group", "drop", "text", "header", "decimal", "data_dir")
        return {name: getattr(self, name) for name in names}

    def given(self, kind: type["RunSettings"], *left_out: str) -> dict[str, Any]:
        """The options that were set, as far as that `kind` of settings has them."""
        names = self.model_fields_set.intersection(kind.model_fields).difference(left_out)
        return {name: getattr(self, name) for name in sorted(names)}

    def refuse(self, options: Iterable[str], why: str) -> None:
        if given := sorted(self.model_fields_set.intersection(options)):
            raise InputError(f"{why}, so {flag_name(given[0])} does not apply.")

    def recorded(self) -> dict[str, Any]:
        """The options as report.json holds them: paths in their shareable form, and objects by their type's name."""
        recorded = {}
        for name, value in self:
            if name in _PLACES:
                continue
            if self._holds_object(name):
                recorded[name] = f"<{type(value).__name__}>"
            elif isinstance(value, PathLike) or (isinstance(value, str) and self._is_source(name)):
                recorded[name] = shareable(value)
            else:
                recorded |= self.model_dump(include={name})
        return recorded

    def command(self, name: str, argument: str) -> str | None:
        """The command line with these options, or None if one of them is a Python object."""
        given = {option: value for option, value in self.recorded().items() if option in self.model_fields_set}
        if any(map(self._holds_object, given)):
            return None
        if "classes" in given:
            given["classes"] = ",".join(given["classes"])
        arguments = [given.pop(argument)] if argument in given else []
        return command_line(name, arguments, given)

    def _is_source(self, name: str) -> bool:
        return type(self).model_fields[name].annotation is Source

    def _holds_object(self, name: str) -> bool:
        return self._is_source(name) and not isinstance(getattr(self, name), str | PathLike | None)


def command_line(name: str, arguments: list[str], options: dict[str, Any]) -> str:
    """`options` are as `RunSettings.recorded` gives them."""
    words = ["privguard", name, *arguments]
    for option, value in options.items():
        if isinstance(value, dict):
            value = [f"{key}={item}" for key, item in value.items()]
        for item in value if isinstance(value, list) else [value]:
            if item is True:
                words.append(flag_name(option))
            elif item is not False and item is not None:
                is_rate = option.endswith("_tpr") and isinstance(item, float)
                words += [flag_name(option), f"{100 * item:.10g}%" if is_rate else str(item)]
    return shlex.join(words)


class RecipeSettings(RunSettings):
    hidden: Annotated[
        int,
        Field(gt=0, le=65_536),
        Flag(Panel.MODEL, "N", "Units in the hidden layer of mlp and cnn; {default} by default."),
    ] = 128
    epochs: Annotated[
        int | None, Field(gt=0), Flag(Panel.MODEL, "N", "Passes over the data; by default it follows the data's size.")
    ] = None
    batch_size: Annotated[
        int | None,
        Field(gt=0),
        Flag(Panel.MODEL, "N", "Records per step. DP-SGD has its own."),
    ] = None
    lr: Annotated[
        float | None,
        Field(gt=0),
        Flag(Panel.MODEL, "RATE", "Adam's learning rate; 0.001 by default. DP-SGD has its own."),
    ] = None
    augment: Annotated[bool, Flag(Panel.MODEL, None, "Flip and shift images in training.")] = False


class CachedSettings(RecipeSettings):
    cache_dir: Annotated[
        Path | None, Flag(Panel.RUN, "DIR", "Where finished models are cached; ~/.cache/privguard by default.")
    ] = None
    cache_size: Annotated[
        float,
        Field(gt=0),
        Flag(Panel.RUN, "GB", "Past this, the cache drops its oldest; {default:g} by default."),
    ] = CACHE_GIGABYTES
    no_cache: Annotated[bool, Flag(Panel.RUN, None, "Neither read nor write the cache.")] = False
    scheduler: Annotated[
        str | None, Flag(Panel.RUN, "ADDRESS", "Train on this Dask cluster, which is sent the data.")
    ] = None


class AttackSettings(CachedSettings):
    train_fn: Annotated[Source, Flag(Panel.MODEL, "FILE:NAME", "Your own training, a function of (model, X, y).")] = (
        None
    )
    tune: Annotated[
        Tune | None,
        Flag(Panel.MODEL, "PART", "What is trained of a pretrained model: head (the default), lora or all."),
    ] = None
    max_tokens: Annotated[
        int | None,
        Field(ge=4),
        Flag(Panel.MODEL, "N", "Where a pretrained model cuts texts; at its own limit by default."),
    ] = None
    prompt: Annotated[
        Column | None, Flag(Panel.DATA, "COLUMN", "For a language model, text before --text on which no loss is taken.")
    ] = None
    loss_on: Annotated[
        LossOn | None,
        Flag(Panel.MODEL, "PART", "A language model's loss: on replies (completions, or an assistant's), or on all."),
    ] = None
    by: Annotated[
        list[Column], Many, Flag(Panel.MEASURED, "COLUMN", "Also report by this column. Repeatable.", repeatable=True)
    ] = []
    metric: MetricName = None
    secret: Annotated[
        list[Column], Many, Flag(Panel.ATTACKS, "COLUMN", "Also try to infer this column. Repeatable.", repeatable=True)
    ] = []
    attack: Attacks = []
    models: Annotated[
        int,
        Field(le=1024),
        Flag(Panel.ATTACKS, "K", "Models trained for each point, an even number; {default} by default.", first=True),
    ] = 16
    fpr: Annotated[
        list[Fpr],
        Many,
        Flag(
            Panel.MEASURED,
            "RATE",
            "Adds a false-positive rate to 10%, 1% and 0.1%, and makes it the headline. Repeatable.",
            repeatable=True,
        ),
    ] = []

    def reading(self) -> dict[str, Any]:
        return super().reading() | {"prompt": self.prompt}

    @property
    def samples_persons(self) -> bool:
        """Whether DP-SGD draws persons, so that each may have many records. It does so for a language model."""
        return self.task == "language-model" and self.group is not None

    def with_usual_models(self, count: int) -> Self:
        """With another default for `models`."""
        if "models" in self.model_fields_set:
            return self
        construct: Any = self.model_construct
        return cast(Self, construct(self.model_fields_set, **dict(self) | {"models": count}))

    def for_built_in(self, model: str) -> Self:
        """With that model in place of the user's, and without what was said of theirs."""
        theirs = ("epochs", "batch_size", "lr", "augment", "train_fn", "tune", "max_tokens")
        return self.of_valid(self.given(type(self), *theirs) | {"model": model})

    @property
    def headline_fpr(self) -> float:
        return self.fpr[0] if self.fpr else HEADLINE_FPR

    @property
    def fprs(self) -> list[float]:
        return sorted({*STANDARD_FPRS, *self.fpr}, reverse=True)
