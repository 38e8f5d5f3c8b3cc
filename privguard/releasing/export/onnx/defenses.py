"""The output defenses that a graph can express. Each takes and gives probabilities [record, class]."""

from collections.abc import Callable
from typing import Any

import numpy as np

from privguard.defenses import Stack
from privguard.defenses.filters import LabelOnly, Rounding, Temperature, TopK
from privguard.releasing.export.onnx.graph import Graph, Matrix, refusal


def _temperature(graph: Graph, answers: Matrix, defense: Temperature) -> str:
    return graph.add("Softmax", graph.add("Div", graph.add("Log", answers.name), defense.t))


def _rounding(graph: Graph, answers: Matrix, defense: Rounding) -> str:
    scale = 10.0**defense.decimals
    return graph.add("Div", graph.add("Round", graph.add("Mul", answers.name, scale)), scale)


def _top_k(graph: Graph, answers: Matrix, defense: TopK) -> str:
    values, places = graph.add_several("TopK", 2, answers.name, [min(defense.k, answers.width)])
    return graph.add("ScatterElements", graph.add("Mul", answers.name, 0.0), places, values, axis=1)


def _label_only(graph: Graph, answers: Matrix, defense: LabelOnly) -> str:
    return graph.cast(graph.one_hot(graph.add("ArgMax", answers.name, axis=1), answers.width).name, np.float64)


_EXPRESSED: dict[type, Callable[[Graph, Matrix, Any], str]] = {
    Temperature: _temperature,
    Rounding: _rounding,
    TopK: _top_k,
    LabelOnly: _label_only,
}


def check_defenses(stack: Stack) -> None:
    """ONNX's random numbers are no secret: the runtime's seed decides them."""
    for defense in stack.outputs:
        if type(defense) not in _EXPRESSED:
            raise refusal(
                f"{defense.name} cannot be part of the file, which can hold neither secret randomness nor code. "
                "Serve the bundle, or use temperature, rounding, top-k or label-only"
            )


def defended(graph: Graph, answers: Matrix, stack: Stack) -> Matrix:
    for defense in stack.outputs:
        answers = Matrix(_EXPRESSED[type(defense)](graph, answers, defense), answers.width)
    return answers
