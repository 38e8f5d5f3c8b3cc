"""Running a function of the user's that trains or updates a model."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from privguard.training.job import Corpus, Job
from privguard.training.modules import in_precision, seeded

UserFunction = Callable[..., Any]
"""function(model, x, y) changes the model in place, or returns the new one."""


def call_user_function(function: UserFunction, model: Any, x: Any, y: Any, corpus: Corpus, job: Job) -> Any:
    """One that has a parameter `groups`, or a fourth that it requires, also gets a number for each record's person."""
    persons = job.members if corpus.groups is None else corpus.groups[job.members]
    parameters = list(inspect.signature(function).parameters.values())
    asking = [
        parameter.name
        for place, parameter in enumerate(parameters)
        if parameter.name == "groups"
        or (place == 3 and parameter.kind == parameter.POSITIONAL_OR_KEYWORD and parameter.default is parameter.empty)
    ]
    return function(model, x, y, **dict.fromkeys(asking[:1], persons))


def run_user_function(function: UserFunction, module: nn.Module, corpus: Corpus, job: Job) -> nn.Module:
    x, y = in_precision(corpus.x[job.members], module), corpus.y[job.members]
    with seeded(job.torch_seed("function"), corpus.device), torch.enable_grad():
        returned = call_user_function(function, module.train(), x, y, corpus, job)
    return (returned if isinstance(returned, nn.Module) else module).eval()
