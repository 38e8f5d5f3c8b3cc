"""The options of `compare`."""

from privguard.settings.gated import GatedSettings
from privguard.settings.run import Data, Defenses, Model, Records


class CompareSettings(GatedSettings):
    default_out = "privguard-report"

    data: Data = "digits"
    records: Records = None
    model: Model = "mlp"
    defense: Defenses = []
