"""From the user's options and a defense to a recipe that is known to work."""

from collections.abc import Callable

from privguard.defenses import Stack, parse_defenses
from privguard.errors import InputError
from privguard.models import Learner
from privguard.settings.run import RecipeSettings
from privguard.training.job import Corpus
from privguard.training.recipe import Recipe

RECIPE_OPTIONS = ("epochs", "batch_size", "lr", "optimizer", "weight_decay")


def plain_recipe(settings: RecipeSettings, learner: Learner, corpus: Corpus, size: int) -> Recipe:
    chosen = {name: getattr(settings, name, None) for name in RECIPE_OPTIONS}
    return learner.recipe(size, corpus, augment=settings.augment, **chosen)


def defended_recipe(stack: Stack, plain: Recipe, learner: Learner, corpus: Corpus) -> Recipe:
    stack.check(learner, corpus.task)
    recipe = stack.change_recipe(plain)
    learner.rehearse(corpus, recipe)
    return recipe


def default_sweep(plain: Recipe, learner: Learner, corpus: Corpus, note: Callable[[str], None]) -> list[str]:
    """The defenses worth trying on this kind of model. One that the user's model cannot take is named aloud."""
    learner.rehearse(corpus, plain)  # a fault of the model itself is an error
    sweep = []
    for spec in learner.sweep():
        try:
            defended_recipe(parse_defenses([spec])[0], plain, learner, corpus)
        except InputError as error:
            note(f"Leaving {spec} out of the sweep. {error}")
        else:
            sweep.append(spec)
    return sweep
