"""What is said of a model, or of its labels, whose kind privguard cannot assess."""

from privguard.errors import InputError

ASSESSED = (
    "privguard assesses only classifiers, of one label or several yes-or-no labels, regressors of one number, "
    "and causal language models."
)
NO_LABELS = f"A model that trained with no labels, such as an autoencoder, cannot be assessed. {ASSESSED}"

RANKER = "a ranker"
SURVIVAL_MODEL = "a survival model"
MULTI_OUTPUT_REGRESSOR = "a multi-output regressor"
MULTICLASS_OUTPUTS = "a multi-output classifier with more than two classes in an output"


class KindError(InputError):
    def __init__(self, subject: str, kind: str, remedy: str = "") -> None:
        super().__init__(subject, kind, remedy)

    def __str__(self) -> str:
        subject, kind, remedy = self.args
        return f"{subject} is {kind}. {ASSESSED} {remedy}".strip()
