"""bundle.json. It holds no seed, no hash of the data and no list of rows."""

import json
from pathlib import Path
from typing import Any, Final, Literal

from pydantic import Field, SerializeAsAny, ValidationError

from privguard.data import Encoder
from privguard.data.dataset import CLASSIFICATION, REGRESSION
from privguard.data.encoding.preprocessor import Layout
from privguard.data.readers.images import ImageForm
from privguard.errors import InputError, blame, explain
from privguard.models.learners import LEARNERS, family_named
from privguard.report.schema import Artifact, Node, Origin
from privguard.training.recipe import Recipe
from privguard.verdict.stated_epsilon import stated_epsilon

FORMAT: Final = 4
MANIFEST = "bundle.json"


class PrivacyStatement(Node):
    """`epsilon` is null for a model with no guarantee."""

    epsilon: float | None
    delta: float | None
    unit: Literal["record", "person"] | None
    text: str
    encoder_epsilon: float | None = None  # of that part alone; where it is not stored, `epsilon` bounds it


class EarlierRelease(Node):
    """All but its name are null if it has no guarantee."""

    sha256: str | None  # of its model's file; null for an object in Python
    export: str | None = None  # the same for the file that was made from it
    epsilon: float | None = None
    delta: float | None = None
    mu: float | None = Field(None, gt=0)  # of a Gaussian mechanism that bounds it
    unit: Literal["record", "person"] | None = None


class LabelScale(Node):
    """Of a regressor's label. The built-in networks and the output defenses work in these deviations."""

    center: float
    spread: float = Field(gt=0)


class Manifest(Node):
    """Records pass through the `encoder` and the `layout`, where there are any. Otherwise the model reads them."""

    format: Literal[1, 2, 3, 4]
    model: str
    backbone: Origin | None = None  # the bundle then holds only the weights that were trained
    hidden: int
    family: str  # of models
    task: str
    label: str | list[str] | None  # its column or columns, in a table
    classes: list[str]  # or the names of several labels
    outputs: list[int]  # the class of each of the model's outputs
    label_scale: LabelScale | None = None  # in regression, which has no classes
    encoder: Encoder | None
    layout: Layout | None = None
    text: str | None = None  # the column that a model of texts reads
    prompt: str | None = None  # and the one that comes before it, for a language model
    recipe: SerializeAsAny[Recipe]  # its family's
    train_fn: bool = False  # a function of the user's did the training, in place of the recipe
    defense: str
    privacy: PrivacyStatement
    previous: list[EarlierRelease] = []  # the oldest first
    versions: dict[str, str]
    export: Artifact | None = None  # what was written from it under export/
    files: dict[str, str] = {}  # SHA-256 by name

    @property
    def shape(self) -> tuple[int, ...]:
        """Of one of the model's inputs, if they are arrays."""
        form = self.layout or self.encoder
        return form.shape if form else ()

    @property
    def image_form(self) -> ImageForm | None:
        """In which a built-in model takes images."""
        if not (self.encoder and self.encoder.image_shape):
            return None
        channels, height, width = self.encoder.image_shape
        return ImageForm((width, height), colour=channels == 3)

    @property
    def stated_epsilon(self) -> float | None:
        """None if the bundle has no guarantee, whatever an older one holds."""
        return stated_epsilon(self.model_dump())


def read_manifest(file: Path) -> Manifest:
    with blame(f"Cannot read the bundle's {file}"):
        stored = json.loads(file.read_bytes())
        if stored["format"] > FORMAT:
            raise InputError(f"{file} has a newer format than this privguard reads. Upgrade it.")
        stored = stored if "family" in stored else _with_family(stored)
        recipe_type, recipe = family_named(stored["family"]).recipe_type, stored["recipe"]
    try:
        return Manifest.model_validate(stored | {"recipe": recipe_type.model_validate(recipe)})
    except ValidationError as error:
        raise InputError(f"{file} is not a valid bundle: {explain(error)}") from None


def _with_family(stored: dict[str, Any]) -> dict[str, Any]:
    """An older bundle names neither its family nor its task, and its recipe has the fields of every family."""
    learners = [learner for learner in LEARNERS if learner.bundle_file in stored["files"]]
    if not learners:
        raise InputError("The bundle holds no model of a family that this privguard knows.")
    recipe = {name: value for name, value in stored["recipe"].items() if name in learners[0].recipe_type.model_fields}
    task = REGRESSION if stored.get("label_scale") else CLASSIFICATION
    return stored | {"family": learners[0].family, "task": task, "recipe": recipe}
