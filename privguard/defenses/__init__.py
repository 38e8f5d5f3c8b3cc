"""Defenses. A defense is one file and one entry of `DEFENSES`."""

from collections.abc import Sequence
from itertools import product

from privguard.defenses.base import DefenderAnswers, Defense, Masking, OutputDefense, Stack, State
from privguard.defenses.coarsen import Coarsen
from privguard.defenses.compression import Quantize, Sparsify, UpdateNoise
from privguard.defenses.dp_sgd import DpSgd
from privguard.defenses.dp_trees import DpTrees
from privguard.defenses.filters import LabelOnly, Rounding, Temperature, TopK
from privguard.defenses.hamp import Hamp
from privguard.defenses.hyperparameter import Hyperparameter
from privguard.defenses.language import Goldfish, Redact
from privguard.defenses.memguard import MemGuard
from privguard.defenses.output_noise import OutputNoise
from privguard.defenses.regularization import Dropout, EarlyStopping, LabelSmoothing, WeightDecay
from privguard.defenses.relaxloss import RelaxLoss
from privguard.defenses.strip import Strip
from privguard.errors import InputError
from privguard.models import Learner
from privguard.plugins import Registry
from privguard.settings.rates import HEADLINE_FPR
from privguard.spec import parse, split_stack

__all__ = ["DEFENSES", "DefenderAnswers", "Defense", "Masking", "OutputDefense", "Stack", "State", "parse_defenses"]

_TRAINING: list[type[Defense]] = [DpSgd, WeightDecay, Dropout, LabelSmoothing, EarlyStopping, Hyperparameter, RelaxLoss]
_ANSWERS: list[type[Defense]] = [Hamp, OutputNoise, MemGuard, TopK, Rounding, Temperature, LabelOnly]
_OF_FAMILIES: list[type[Defense]] = [DpTrees, Coarsen, Strip, Goldfish, Redact]
_UPDATES: list[type[Defense]] = [UpdateNoise, Quantize, Sparsify]
DEFENSES = Registry("privguard.defenses", Defense, [*_TRAINING, *_OF_FAMILIES, *_ANSWERS, *_UPDATES])


def parse_defenses(specs: Sequence[str], fpr: float = HEADLINE_FPR) -> list[Stack]:
    """One stack for each combination of values that the specs list, without repeats. `fpr` is the run's headline."""
    stacks: list[Stack] = []
    for spec in specs:
        layers = [parse(piece, "defense", DEFENSES) for piece in split_stack(spec) if piece.strip().lower() != "none"]
        names = [layer[0].name for layer in layers]
        if len(set(names)) < len(names):
            raise InputError(f"'{spec}' stacks a defense on itself. Give its parameters together, with colons.")
        stacks += [Stack(tuple(defense.at_fpr(fpr) for defense in defenses)) for defenses in product(*layers)]
    return list({str(stack): stack for stack in stacks}.values())


def usual_sweep(learner: Learner) -> list[str]:
    """The specs that `compare` tries by default."""
    return [spec for defense in _suited_to(learner) for spec in defense.sweep(learner)]


def usual_ladders(learner: Learner) -> list[list[str]]:
    """Those that `release` searches, of the defenses with no guarantee."""
    return [ladder for defense in _suited_to(learner) for ladder in defense.ladders(learner)]


def _suited_to(learner: Learner) -> list[type[Defense]]:
    return [defense for defense in DEFENSES.values() if defense.suits == "all" or learner.is_of(defense.suits)]
