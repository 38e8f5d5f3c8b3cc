"""privguard's encoder of tables, as part of the graph."""

import numpy as np

from privguard.data import Categorical, Encoder, Numeric, match_names
from privguard.data.encoding.encoder import BLANKS, LARGEST, LINEAR_RANGE
from privguard.data.names import listed
from privguard.releasing.export.onnx.graph import Matrix, refusal
from privguard.releasing.export.onnx.inputs import Column, Inputs, columns_of


def encoded(inputs: Inputs, encoder: Encoder) -> Matrix:
    if dates := [column.name for column in encoder.columns if column.kind == "date"]:
        raise refusal(f"ONNX cannot read the dates in {listed(dates)}. Turn them into numbers, or --drop them")
    numeric = {at: column for at, column in enumerate(encoder.columns) if isinstance(column, Numeric)}
    slots = _scaled(inputs, numeric) if numeric else {}
    for at, column in enumerate(encoder.columns):
        if isinstance(column, Categorical):
            slots[at] = _one_hot(inputs, at, column)
    return inputs.numbers([slot for at in sorted(slots) for slot in slots[at]])


def _scaled(inputs: Inputs, columns: dict[int, Numeric]) -> dict[int, list[Column]]:
    """As `Numeric.encode` does it, step by step, so that a value at a tree's threshold stays there."""
    graph, add = inputs.graph, inputs.graph.add
    values = graph.as_type(inputs.numbers([Column(at) for at in columns]), np.float64).name
    centers, scales = np.array([(column.center, column.scale) for column in columns.values()]).T
    is_known = add("Less", add("Abs", values), np.inf)
    scaled = add(
        "Clip", add("Where", is_known, add("Div", add("Sub", values, centers), scales), 0.0), -LARGEST, LARGEST
    )
    limits = [float(LINEAR_RANGE) if column.compress else np.inf for column in columns.values()]
    beyond = add("Sub", add("Abs", scaled), limits)
    compressed = add("Mul", add("Sign", scaled), add("Add", limits, add("Log", add("Add", beyond, 1.0))))
    scaled = add("Where", add("Greater", beyond, 0.0), compressed, scaled)
    numbers, flags = (
        Matrix(graph.cast(one, np.float32), len(columns), np.float32) for one in (scaled, add("Not", is_known))
    )
    return {
        at: [Column(place, numbers), Column(place, flags)][: column.width]
        for place, (at, column) in enumerate(columns.items())
    }


def _one_hot(inputs: Inputs, at: int, column: Categorical) -> list[Column]:
    blanks = BLANKS | {""}
    named = {slot: value for slot, value in enumerate(column.values) if value.lower() not in blanks}
    other = len(column.values)
    [missing] = match_names([""], [named.get(slot, "") for slot in range(other)])
    table = np.array([*named, other if missing is None else missing, other])
    slots = inputs.looked_up(Column(at), list(named.values()), table, blanks)
    return columns_of(inputs.graph.one_hot(slots, column.width))
