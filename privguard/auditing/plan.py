"""How much evidence one step of an audit gathers."""

from dataclasses import dataclass

STOPPED = "the model had already failed clearly"
PROVED = "the guarantee decides, so only what tests it was run"


@dataclass(frozen=True)
class Plan:
    references: int
    only: tuple[str, ...] = ()  # the attacks, if not all that the user asked for
    reason: str = STOPPED  # why the others are left out, should the audit end here
    canaries: bool = False  # planted in the references
    further_targets: int = 0

    @property
    def is_partial(self) -> bool:
        return bool(self.only)
