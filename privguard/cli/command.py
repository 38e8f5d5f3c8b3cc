"""Where privguard's commands differ from Typer's own."""

from typing import Any

from typer.core import TyperCommand, TyperGroup, TyperOption


class Command(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        rest = super().parse_args(ctx, list(args))
        if not ctx.resilient_parsing:
            self._refuse_repeats(ctx, args)
        return rest

    def _refuse_repeats(self, ctx: Any, args: list[str]) -> None:
        """Typer keeps an option's last value, so a second --max-tpr would loosen the first without a word."""
        options = [param for param in self.params if isinstance(param, TyperOption)]
        single = [option for option in options if not (option.multiple or option.is_flag)]
        parser = self.make_parser(ctx)
        for option in single:
            parser.add_option(option, option.opts, dest=option.opts[0], action="append")
        given, _, _ = parser.parse_args(list(args))
        for option in single:
            flag = option.opts[0]
            values = list(dict.fromkeys(given.get(flag, [])))
            if len(values) > 1:
                ctx.fail(f"{flag} takes one value, and was given {values[0]!r} and {values[1]!r}. Give it once.")


class Group(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_types(super().get_params(ctx))


def _without_types(params: list[Any]) -> list[Any]:
    """Typer's help would name a Python type, such as <bool>, beside each switch and each argument."""
    for param in params:
        param.display_type = lambda ctx: ""
    return params
