"""`privguard updates`"""

from pathlib import Path
from typing import Annotated

from typer import Context

from privguard.cli import options as o

_BASE, _UPDATE, _ATTACKS = "Model and recipe", "The update", "Attacks"

Model = Annotated[
    str | None, o.flag(_BASE, "NAME", "logistic, mlp (the default), cnn, resnet, module:factory or file.py:factory.")
]
Base = Annotated[
    str | None, o.flag(_BASE, "FILE:NAME", "A function that returns your trained model, which has not seen DATA.")
]
BaseRecords = Annotated[
    int | None, o.flag(_BASE, "N", "Records that a base model trains on; a fifth of the data, up to 10,000.")
]
TrainFn = Annotated[str | None, o.flag(_BASE, "FILE:NAME", "Your own training, a function of (model, x, y).")]

Sizes = Annotated[list[str] | None, o.flag(_UPDATE, "N,N", "Records in an update; 1,10 by default.")]
Optimizer = Annotated[str | None, o.flag(_UPDATE, "NAME", "sgd (the default) or adam.")]
Lr = Annotated[float | None, o.flag(_UPDATE, "RATE", "0.01 for sgd and 0.001 for adam by default.")]
Epochs = Annotated[int | None, o.flag(_UPDATE, "N", "Passes over the update's records; 1 by default.")]
BatchSize = Annotated[int | None, o.flag(_UPDATE, "N", "Records per step; 64 by default.")]
UpdateFn = Annotated[str | None, o.flag(_UPDATE, "FILE:NAME", "Your own update, a function of (model, x, y).")]

Probes = Annotated[int | None, o.flag(_ATTACKS, "N", "Queries before and after an update; 100 by default.")]
ProbeChoice = Annotated[str | None, o.flag(_ATTACKS, "NAME", "random, boundary, or auto (the default).")]
Input = Annotated[
    str | None, o.flag(_ATTACKS, "NAME", "raw (the paper's), scaled, log, residual, whitened, or auto (the default).")
]
ShadowModels = Annotated[int | None, o.flag(_ATTACKS, "K", "One of them is held out; 8 by default.")]
ShadowUpdates = Annotated[int | None, o.flag(_ATTACKS, "N", "Updates to learn from; 6,000 by default.")]
TargetUpdates = Annotated[int | None, o.flag(_ATTACKS, "N", "Updates to attack; 1,000 by default.")]
Shuffle = Annotated[
    bool | None, o.flag(_ATTACKS, None, "A control: give each update another's delta.", "--shuffle-deltas")
]
Preset = Annotated[str | None, o.flag(_ATTACKS, "NAME", "paper: the sizes of Salem et al. Its bm-gan needs a GPU.")]
Out = Annotated[Path | None, o.flag("Run", "DIR", "The report folder; privguard-updates by default.")]


def updates(
    context: Context,
    data: o.Data = None,
    label: o.Label = None,
    group: o.Group = None,
    drop: o.Drop = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    data_dir: o.DataDir = None,
    records: o.Records = None,
    model: Model = None,
    hidden: o.Hidden = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    lr: o.Lr = None,
    augment: o.Augment = None,
    base: Base = None,
    base_records: BaseRecords = None,
    train_fn: TrainFn = None,
    defense: o.Defenses = None,
    update_size: Sizes = None,
    update_optimizer: Optimizer = None,
    update_lr: Lr = None,
    update_epochs: Epochs = None,
    update_batch_size: BatchSize = None,
    update_fn: UpdateFn = None,
    attack: o.Attacks = None,
    probes: Probes = None,
    probe_choice: ProbeChoice = None,
    input: Input = None,
    shadow_models: ShadowModels = None,
    shadow_updates: ShadowUpdates = None,
    target_updates: TargetUpdates = None,
    shuffle_deltas: Shuffle = None,
    preset: Preset = None,
    seed: o.Seed = None,
    device: o.Device = None,
    out: Out = None,
    config: o.Config = None,
) -> None:
    """Attack a model that is updated online, from its answers before and after each update.

    Example: privguard updates mnist --update-size 1,10 --defense dp-sgd:epsilon=1,8
    """
    from privguard.api.audit_updates import audit_updates
    from privguard.report.terminal import make_console, print_table
    from privguard.report.text import printable
    from privguard.report.updates.tables import headline_tables

    keywords = o.given(context.params, out="privguard-updates")
    report, console = audit_updates(**keywords), make_console()
    console.print()
    for table in headline_tables(report):
        print_table(console, table)
    checks = [*report.checks, *(check for point in report.points for check in point.checks)]
    for failed in dict.fromkeys(check for check in checks if not check.passed):
        console.print(printable(f"Failed check, {failed.name}: {failed.detail}"), style="yellow")
    console.print(printable(f"The report and its plots are in {keywords['out']}"), soft_wrap=True)
    console.print(printable(report.summary), style="bold")
