"""`audit_updates`: what a model's online updates give away, and which defense stops it."""

from os import PathLike
from typing import Any

from privguard.files import claim
from privguard.rendering.results import UpdatesResult
from privguard.settings.updates import UpdatesSettings
from privguard.updates.audit import run_updates


def audit_updates(
    data: Any = None, y: Any = None, *, config: str | PathLike[str] | None = None, **options: Any
) -> UpdatesResult:
    """Update a model many times, attack each update from its answers before and after, and return the report.

    `data` is as for `compare`. `options` are the command's, such as `update_size=[1, 10]` and
    `defense="dp-sgd:epsilon=1,8"`. `base=` takes your own trained module, which must not have seen `data`.
    `update_fn=` takes your own update, a function of (model, x, y), and `train_fn=` your own training of the
    shadow models. Files are written only with `out=`.
    """
    settings = UpdatesSettings.gather(config, {"data": data, **options}).with_preset()
    with claim(settings.out):
        return run_updates(settings, y)
