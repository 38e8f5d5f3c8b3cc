from privguard.rendering.cells import Cell, Table, spec_cell
from privguard.rendering.terminal import make_console, print_table


def test_a_narrow_table_breaks_specs_between_their_parts_and_leaves_other_text_whole():
    name = "C++ (senior): remote or on site only"
    rows = [[spec_cell("dp-sgd:epsilon=1e+3:clip=2+top-k:k=1"), Cell("1%", "0-2")], [Cell(name), Cell("a (b)")]]
    console = make_console()
    console.width = 46
    with console.capture() as printed:
        print_table(console, Table("Title", ["Defense", "TPR"], rows))
    lines = [" ".join(line.split()) for line in printed.get().splitlines()]
    assert lines[3:9] == ["dp-sgd 1%", ":epsilon=1e+3 (0-2)", ":clip=2", "+top-k", ":k=1", f"{name} a (b)"]
