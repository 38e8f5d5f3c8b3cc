"""`privguard train`"""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Context, echo

from privguard.cli import options as o


def train(
    context: Context,
    data: o.Data = None,
    label: o.Label = None,
    group: o.Group = None,
    drop: o.Drop = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    data_dir: o.DataDir = None,
    holdout: Annotated[str | None, o.flag(o.DATA, "RATE", "The share kept back for the audit; 20% by default.")] = None,
    one_row_per_person: Annotated[
        bool | None,
        o.flag(o.DATA, None, "Keep each person's first row, so that epsilon is per person.", "--one-row-per-person"),
    ] = None,
    schema_file: Annotated[
        Path | None,
        o.flag(o.DATA, "FILE", "With dp-sgd: TOML with the classes, ranges and categories that are public."),
    ] = None,
    model: o.Model = None,
    hidden: o.Hidden = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    lr: o.Lr = None,
    augment: o.Augment = None,
    defense: Annotated[
        list[str] | None, o.flag(o.MODEL, "SPEC", "Such as dp-sgd:epsilon=8; + stacks defenses.")
    ] = None,
    seed: Annotated[
        int | None, o.flag(o.RUN, "N", "0 by default. Under dp-sgd it is unused, and never stored.")
    ] = None,
    device: o.Device = None,
    out: Annotated[Path | None, o.flag(o.RUN, "DIR", "Gets bundle/ and private/; privguard-model by default.")] = None,
    config: o.Config = None,
) -> None:
    """Train one model for release, with a chosen defense.

    Example: privguard train people.csv --label income --defense dp-sgd:epsilon=8 --out release
    """
    from privguard.api.train import train

    keywords = o.given(context.params, out="privguard-model")
    manifest, folder = train(**keywords).manifest, Path(keywords["out"])
    echo(manifest.privacy.text)
    echo(f"Ship {folder / 'bundle'}. Keep {folder / 'private'} to yourself: it holds the records.")
    echo(f"Next: privguard audit {shlex.quote(str(folder))}")
