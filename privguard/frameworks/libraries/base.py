"""What a boosting library does differently from scikit-learn."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any, ClassVar

from privguard.training.recipe import Rounds

Estimator = Any


class Library(ABC):
    name: ClassVar[str]  # as --format has it
    estimator_class: ClassVar[str]  # the full name of its estimators' base class
    booster_class: ClassVar[str | None] = None  # and of its models that are no estimators

    # Its own files and objects

    @abstractmethod
    def wrote(self, head: bytes) -> bool:
        """Whether a file that starts so is in its own format."""

    @abstractmethod
    def read(self, path: Path) -> Estimator: ...

    def file_bytes(self, fitted: Estimator, suffix: str) -> bytes | None:
        """In its own format, if the suffix is one of that."""
        return None

    def wrapped(self, booster: Any) -> Estimator:
        """The fitted estimator for one of `booster_class`, with as much of its recipe as it shows."""
        raise NotImplementedError

    @abstractmethod
    def check_kind(self, estimator: Estimator) -> None:
        """Refuse one, fitted or not, whose objective is neither to classify nor to predict one number."""

    def check(self, estimator: Estimator, labels: int = 1) -> None:  # noqa: B027
        """Refuse one whose answers are not for records of so many labels."""

    def lost_recipe(self, fitted: Estimator) -> str | None:
        """What its parameters do not say of how it was trained."""
        return None

    def likely_recipe(self, fitted: Estimator) -> dict[str, Any]:
        """Those of the lost parameters that its trees suggest. That will do for new models, but not for references."""
        return {}

    def with_recipe(self, fitted: Estimator, fresh: Estimator) -> None:
        """Give it the parameters of the unfitted estimator that the user says it came from."""
        fitted.set_params(**fresh.get_params())

    def column_names(self, fitted: Estimator) -> Any:
        return getattr(fitted, "feature_names_in_", None)

    def column_count(self, fitted: Estimator) -> int:
        return int(fitted.n_features_in_)

    # Training it again. These change the unfitted copy in place.

    def safer(self, estimator: Estimator) -> dict[str, Any]:
        """Parameters without which its file would not pass, however much a search regularized it."""
        return {}

    def inherit(self, copy: Estimator, fitted: Estimator) -> None:  # noqa: B027
        """Take over what `fit` was told or settled, apart from the parameters."""

    def prepare(self, copy: Estimator, seed: int) -> None:  # noqa: B027
        """Make it fit on one core, silently, and without writing to disk."""

    @abstractmethod
    def stops_early(self, estimator: Estimator) -> bool:
        """Whether its parameters ask for that."""

    @abstractmethod
    def rounds(self, fitted: Estimator) -> Rounds | None:
        """If early stopping chose them."""

    @abstractmethod
    def fix_rounds(self, copy: Estimator, rounds: Rounds) -> None:
        """In place of early stopping."""

    def use_rounds(self, fitted: Estimator, rounds: Rounds) -> None:  # noqa: B027
        """Make it predict with only some of those that it stores."""

    def fit_until_no_better(self, copy: Estimator, training: tuple[Any, Any], held_out: tuple[Any, Any]) -> None:
        copy.fit(*training, eval_set=[held_out], verbose=False)
