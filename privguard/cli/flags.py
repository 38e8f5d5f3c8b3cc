"""Making a command's flags from the fields of its settings."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from inspect import Parameter, Signature, signature
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, TypeVar, Union, get_args, get_origin

from pydantic import BeforeValidator
from pydantic.fields import FieldInfo
from typer import Argument, Option

from privguard.settings.flag import Flag, Panel, flag_name
from privguard.settings.options import Options, read_toml
from privguard.settings.run import RunSettings

Command = TypeVar("Command", bound=Callable[..., Any])


@dataclass(frozen=True)
class _Declared:
    name: str
    field: FieldInfo
    flag: Flag
    default: Any = None  # a setting that is not given is None, so that a config file can set it


def with_flags(settings: type[Options]) -> Callable[[Command], Command]:
    """Give a command the flags of `settings`, which arrive as its `**options`, and those of its own parameters."""

    def decorate(command: Command) -> Command:
        declared = [*_of_settings(settings), *_of_parameters(command)]
        declared.sort(key=_place)
        parameters = [_parameter(option, settings) for option in declared]
        command.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return command

    return decorate


def given(options: dict[str, Any]) -> dict[str, Any]:
    """The options that were on the command line."""
    return {name: value for name, value in options.items() if value not in (None, [])}


def api_keywords(settings: type[RunSettings], config: Path | None, options: dict[str, Any]) -> dict[str, Any]:
    """The keywords of a command's function in the Python API. They always name an `out`."""
    stored = read_toml(config) if config else {}
    out = next((value for name, value in stored.items() if name.lower() == "out"), settings.default_out)
    return {"config": config, "out": out} | given(options)


def _flag_of(field: FieldInfo) -> Flag | None:
    return next((note for note in field.metadata if isinstance(note, Flag)), None)


def _of_settings(settings: type[Options]) -> Iterator[_Declared]:
    for name, field in settings.model_fields.items():
        flag = _flag_of(field)
        if flag and (text := settings.reworded.get(name, flag.help)):
            text = text.format(default=field.default, settings=settings)
            yield _Declared(name, field, replace(flag, help=text))


def _of_parameters(command: Callable[..., Any]) -> Iterator[_Declared]:
    for name, parameter in signature(command).parameters.items():
        field = FieldInfo.from_annotation(parameter.annotation)
        if flag := _flag_of(field):
            yield _Declared(name, field, flag, parameter.default)


def _place(option: _Declared) -> tuple[int, bool]:
    panels = [None, *Panel]
    return panels.index(option.flag.panel), not option.flag.first


def _parameter(option: _Declared, settings: type[Options]) -> Parameter:
    flag = option.flag
    shown: dict[str, Any] = {"metavar": flag.metavar, "help": flag.help, "show_default": False}
    if flag.panel is None:
        info = Argument(**shown)
    else:
        title = settings.retitled.get(flag.panel, flag.panel.value)
        info = Option(flag_name(option.name), rich_help_panel=title, **shown)
    annotation = Annotated[_parsed_type(option) | None, info]  # type: ignore[valid-type]
    return Parameter(option.name, Parameter.KEYWORD_ONLY, default=option.default, annotation=annotation)


def _parsed_type(option: _Declared) -> Any:
    """What Typer makes of the text. Whatever is not a plain number, switch or path is left to the field."""
    if option.flag.repeatable:
        return list[str]
    if any(isinstance(note, BeforeValidator) for note in option.field.metadata):
        return str
    annotation = option.field.annotation
    choices = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    first, *others = (choice for choice in choices if choice is not NoneType)
    return first if not others and first in (bool, int, float, Path) else str
