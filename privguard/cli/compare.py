"""`privguard compare`"""

from typer import Context

from privguard.cli import options as o


def compare(
    context: Context,
    data: o.Data = None,
    label: o.Label = None,
    group: o.Group = None,
    drop: o.Drop = None,
    header: o.Header = None,
    decimal: o.Decimal = None,
    data_dir: o.DataDir = None,
    records: o.Records = None,
    model: o.Model = None,
    hidden: o.Hidden = None,
    epochs: o.Epochs = None,
    batch_size: o.BatchSize = None,
    lr: o.Lr = None,
    augment: o.Augment = None,
    defense: o.Defenses = None,
    attack: o.Attacks = None,
    models: o.Models = None,
    fpr: o.Fprs = None,
    max_tpr: o.MaxTpr = None,
    max_auc: o.MaxAuc = None,
    max_epsilon: o.MaxEpsilon = None,
    min_accuracy: o.MinAccuracy = None,
    policy: o.PolicyFile = None,
    seed: o.Seed = None,
    device: o.Device = None,
    cache_dir: o.CacheDir = None,
    no_cache: o.NoCache = None,
    scheduler: o.Scheduler = None,
    out: o.Out = None,
    config: o.Config = None,
) -> None:
    """Train with and without defenses, attack, and report the trade-off.

    Example: privguard compare people.csv --label income --defense dp-sgd:epsilon=1,3,8
    """
    from privguard.api.compare import compare
    from privguard.cli.showing import show

    keywords = o.given(context.params, out="privguard-report")
    show(compare(**keywords), keywords["out"])
