"""`privguard audit`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Context

from privguard.cli import options as o

_REFERENCES = "References for a torch module"


def audit(
    context: Context,
    target: Annotated[
        str | None,
        Argument(
            metavar="[MODEL]",
            help="A .skops file, torch weights, a bundle from train, or a trusted pickle.",
            show_default=False,
        ),
    ] = None,
    members: Annotated[str | None, o.flag(o.DATA, "FILE", "The records that the model trained on.")] = None,
    non_members: Annotated[str | None, o.flag(o.DATA, "FILE", "Records from the same source that it did not.")] = None,
    predictions: Annotated[
        Path | None, o.flag(o.DATA, "FILE", "Saved outputs from any framework, as .npz or CSV.")
    ] = None,
    label: o.Label = None,
    group: o.Group = None,
    drop: o.Drop = None,
    by: Annotated[list[str] | None, o.flag(o.DATA, "COLUMN", "Also report leakage by this column. Repeatable.")] = None,
    classes: Annotated[
        str | None, o.flag(o.DATA, "A,B,...", "The label of each of the model's outputs, in order.")
    ] = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    trust_pickle: Annotated[
        bool | None, o.flag(o.RUN, None, "Load a file that can run code.", "--trust-pickle")
    ] = None,
    model: Annotated[
        str | None, o.flag(_REFERENCES, "FACTORY", "file.py:factory, which builds the untrained module.")
    ] = None,
    train_fn: Annotated[
        str | None, o.flag(_REFERENCES, "FUNCTION", "file.py:train, called as train(model, X, y). Estimators too.")
    ] = None,
    hidden: Annotated[int | None, o.flag(_REFERENCES, "N", "With a built-in --model, its hidden units.")] = None,
    epochs: Annotated[int | None, o.flag(_REFERENCES, "N", "As the target was trained.")] = None,
    batch_size: Annotated[int | None, o.flag(_REFERENCES, "N", "As the target was trained.")] = None,
    lr: Annotated[float | None, o.flag(_REFERENCES, "RATE", "As the target was trained.")] = None,
    optimizer: Annotated[
        str | None, o.flag(_REFERENCES, "NAME", "adam (the default), or sgd with momentum 0.9.")
    ] = None,
    weight_decay: Annotated[float | None, o.flag(_REFERENCES, "STRENGTH", "As the target was trained.")] = None,
    augment: Annotated[
        bool | None, o.flag(_REFERENCES, None, "The target trained on flips and shifts.", "--augment")
    ] = None,
    attack: o.Attacks = None,
    models: Annotated[int | None, o.flag(o.ATTACKS, "K", "Reference models, in pairs; 16 by default.")] = None,
    fpr: o.Fprs = None,
    seed: o.Seed = None,
    device: o.Device = None,
    cache_dir: o.CacheDir = None,
    no_cache: o.NoCache = None,
    scheduler: o.Scheduler = None,
    out: Annotated[Path | None, o.flag(o.RUN, "DIR", "The report folder; privguard-audit by default.")] = None,
    config: o.Config = None,
) -> None:
    """Attack a model that is already trained, and check the audit itself.

    Example: privguard audit model.skops --members train.csv --non-members test.csv --label income
    """
    from privguard.verdict.artifact import mark_unfinished

    keywords = o.given(context.params, out="privguard-audit")
    mark_unfinished(Path(keywords["out"]))  # before the seconds that torch takes to import

    from privguard.api.audit import audit
    from privguard.cli.showing import show

    show(audit(**keywords), keywords["out"])
