"""Running a function of the user's that trains or updates a torch module."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from privguard.training.job import Corpus, Job
from privguard.training.modules import in_precision, seeded

UserFunction = Callable[[Any, Any, Any], Any]
"""function(model, x, y) changes the model in place, or returns the new one."""


def run_user_function(function: UserFunction, module: nn.Module, corpus: Corpus, job: Job) -> nn.Module:
    with seeded(job.torch_seed("function"), corpus.device), torch.enable_grad():
        returned = function(module.train(), in_precision(corpus.x[job.members], module), corpus.y[job.members])
    return (returned if isinstance(returned, nn.Module) else module).eval()
