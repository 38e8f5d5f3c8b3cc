"""Showing a report in a terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable
from rich.text import Text

from privguard.rendering.cells import Cell, Table
from privguard.report.text import printable
from privguard.spec import layers

WIDTH = 100
_SHORT = 30  # a spec up to this long may stay on one line


def make_console(stderr: bool = False) -> Console:
    """Users' text is never read as markup."""
    console = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    console.width = min(console.width, WIDTH) if console.is_terminal else WIDTH
    return console


def _shown(cell: Cell, stacked: bool, room: int) -> Text:
    too_long = stacked and cell.is_spec and len(cell.text) > room
    text = Text(printable(_broken_up(cell.text) if too_long else cell.text))
    if cell.aside:
        text.append("\n" if stacked else " ")
        text.append(f"({printable(cell.aside)})", "dim")
    return text


def _broken_up(spec: str) -> str:
    """Between its parts, not within a number."""
    return "\n+".join(
        layer.name + "".join(f"\n :{key}={value}" for key, value in layer.parameters) for layer in layers(spec)
    )


def _stacked_width(table: Table) -> int:
    """What the columns after the first take, with intervals below their values."""
    total = 0
    for index, heading in enumerate(table.header[1:], 1):
        lines = [line for row in table.rows for line in (row[index].text, f"({row[index].aside})")]
        total += max(map(len, [heading, *lines])) + 2
    return total


def print_table(console: Console, table: Table) -> None:
    """Intervals move below their values where one line per row would not fit."""
    widths = [max(len(str(cell)) for cell in column) for column in zip(table.header, *table.rows, strict=True)]
    stacked = sum(widths) + 2 * len(widths) > console.width
    room = min(_SHORT, console.width - _stacked_width(table))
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
        shown.add_row(*(_shown(cell, stacked, room) for cell in row))
    console.print(shown)
    for note in table.notes:
        console.print(printable(note), style="dim")
    console.print()
