"""Training a bundle, and exporting it as `train` does."""

import numpy as np

from privguard.bundle.plain_statistics import learn_plainly
from privguard.defenses import parse_defenses
from privguard.experiment.setup import choose_model_spec, choose_preprocessor, load_records
from privguard.progress import Progress
from privguard.releasing.design import Design
from privguard.releasing.export import exported
from privguard.releasing.fitting import fit_bundle
from privguard.releasing.preparation import prepare
from privguard.settings.train import TrainSettings


def _settings(data, options):
    return TrainSettings.gather(None, {"data": data, "no_cache": True, **options})


def trained(data, y=None, **options):
    """The bundle, and its held-out records."""
    prepared = prepare(_settings(data, options), y, Progress(shown=False))
    return fit_bundle(prepared, Progress(shown=False)), prepared.dataset.take(
        np.flatnonzero(prepared.roles == "non-member")
    )


def check(exporter, data, defense="none", **options):
    settings, progress = _settings(data, options), Progress(shown=False)
    model_spec = choose_model_spec(settings.model, settings, progress)
    dataset = load_records(settings, data, None, model_spec)
    preprocessor = choose_preprocessor(model_spec, dataset, settings.augment, progress.note)
    known = learn_plainly(preprocessor, np.ones(len(dataset), bool), settings, progress)
    exporter.check(Design.of(known, preprocessor, model_spec, settings), parse_defenses([defense])[0])


def written(exporter, bundle, records, folder):
    for name, content in exported(exporter, bundle, records).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder / exporter.file


def answers(bundle, rows):
    return bundle.predict(rows) if bundle.manifest.label_scale else bundle.predict_proba(rows)
