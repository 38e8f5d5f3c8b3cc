"""Named parts with parameters, and their spelling: `name:param=v1,v2:other=v`, with `+` between stacked layers."""

import re
from collections.abc import Mapping
from itertools import product
from typing import ClassVar, NamedTuple, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from privguard.errors import InputError, explain, unknown


class Part(BaseModel):
    """An attack or a defense. Its fields are its parameters, and `str` gives its spec."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    name: ClassVar[str]
    summary: ClassVar[str]

    @classmethod
    def from_text(cls, values: dict[str, str]) -> Self:
        spelled = {key.lower().replace("-", "_"): value for key, value in values.items()}
        for key in spelled.keys() - cls.model_fields.keys():
            if not cls.model_fields:
                raise InputError(f"{cls.name} takes no parameters, but was given '{key}'.")
            raise unknown(f"{cls.name} parameter", key, cls.model_fields)
        return cls.model_validate(spelled)

    @classmethod
    def help(cls) -> str:
        """The summary, then a line for each parameter."""
        lines = [cls.summary]
        for name, field in cls.model_fields.items():
            default = "" if field.is_required() or field.default is None else f"={_spell(field.default)}"
            lines.append(f"  {name}{default}: {field.description}")
        return "\n".join(lines)

    def parameters(self) -> dict[str, object]:
        """The parameters that were given."""
        return self.model_dump(exclude_unset=True)

    def __str__(self) -> str:
        return ":".join([self.name, *(f"{key}={_spell(value)}" for key, value in self.parameters().items())])


def _spell(value: object) -> str:
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


class Layer(NamedTuple):
    """One part of a spec as it is written, whether or not such a part exists."""

    name: str
    parameters: list[tuple[str, str]]

    @classmethod
    def read(cls, spec: str) -> Self:
        name, *fields = spec.split(":")
        pairs = [field.partition("=") for field in fields]
        return cls(name.strip(), [(key.strip(), value.strip()) for key, _, value in pairs])


def split_stack(spec: str) -> list[str]:
    """The spec of each layer. A plus before a digit belongs to a number, as in 1e+3."""
    return re.split(r"\+(?!\d)", spec)


def layers(spec: str) -> list[Layer]:
    return [Layer.read(piece) for piece in split_stack(spec)]


def family(spec: str) -> str:
    """The spec without its parameters."""
    return "+".join(layer.name for layer in layers(spec))


def same_spec(first: str, second: str) -> bool:
    """Whether two specs differ only in letter case, spacing, the order of parameters or a trailing .0."""

    def essence(spec: str) -> list[tuple[str, set[tuple[str, str]]]]:
        return [
            (layer.name, {(key, value.removesuffix(".0")) for key, value in layer.parameters})
            for layer in layers(spec.lower().replace("_", "-"))
        ]

    return essence(first) == essence(second)


P = TypeVar("P", bound=Part)


def parse(spec: str, kind: str, registry: Mapping[str, type[P]]) -> list[P]:
    """One part for each combination of the listed values."""
    layer = Layer.read(spec)
    part = registry.get(layer.name.lower().replace("_", "-"))
    if part is None:
        raise unknown(kind, layer.name, registry)
    choices: dict[str, list[str]] = {}
    for key, listed in layer.parameters:
        values = [value.strip() for value in listed.split(",")]
        if not key or "" in values:
            field = f"{key}={listed}" if listed else key
            raise InputError(f"Cannot read '{field}' in '{spec}'. Write it as {part.name}:param=v1,v2.")
        if key in choices:
            raise InputError(f"'{spec}' gives {key} twice. List its values once, as {key}=v1,v2.")
        choices[key] = values
    try:
        return [part.from_text(dict(zip(choices, picks, strict=True))) for picks in product(*choices.values())]
    except ValidationError as error:
        raise InputError(f"Bad {kind} '{spec}': {explain(error)}") from None
