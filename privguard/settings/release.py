"""The options of `release`."""

from privguard.settings.train import TrainSettings


class ReleaseSettings(TrainSettings):
    default_out = "privguard-release"
    reworded = {
        "model": "Your trained model's file, or as in train. By default, mlp and, on tables, trees.",
        "defense": "Choose among these alone; one, with --max-epsilon. Repeatable.",
        "holdout": "The share kept back for the audit; 20% to 50% by default.",
        "models": "The audit's reference models; {default} by default.",
        "time": "Bounds the search, and each audit's gathering, as in 90s or 5m; 10m by default.",
        "seed": "{default} by default. A private release's own randomness is never seeded.",
        "out": "Gets search/ and, on a pass, the rest; {settings.default_out} by default.",
    }
