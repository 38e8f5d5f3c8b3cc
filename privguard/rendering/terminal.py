"""Showing a report in a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from privguard.rendering.cells import Cell, Table
from privguard.report.text import printable
from privguard.spec import layers

WIDTH = 100
_SHORT = 30  # a longer spec is broken between its parts, not within a number


def make_console(stderr: bool = False) -> Console:
    """Users' text is never read as markup."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def _shown(cell: Cell, stacked: bool) -> Text:
    text = Text(printable(_broken_up(cell.text) if stacked and cell.is_spec else cell.text))
    if cell.aside:
        text.append("\n" if stacked else " ")
        text.append(f"({printable(cell.aside)})", "dim")
    return text


def _broken_up(spec: str) -> str:
    if len(spec) <= _SHORT:
        return spec
    return "\n+".join(
        layer.name + "".join(f"\n :{key}={value}" for key, value in layer.parameters) for layer in layers(spec)
    )


def print_table(console: Console, table: Table) -> None:
    """Intervals move below their values where one line per row would not fit."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(table.header, *table.rows, strict=True)]
    stacked = sum(widths) + 2 * len(widths) > console.width
    shown = RichTable(
        title=Text(printable(table.title), "bold"),
        title_justify="left",
        box=box.SIMPLE_HEAD,
        pad_edge=False,
        collapse_padding=True,
        show_edge=False,
    )
    for index, name in enumerate(table.header):
        shown.add_column(Text(printable(name)), justify="right" if index else "left", overflow="fold")
    for row in table.rows:
        shown.add_row(*(_shown(cell, stacked) for cell in row))
    console.print(shown)
    for note in table.notes:
        console.print(printable(note), style="dim")
    console.print()
