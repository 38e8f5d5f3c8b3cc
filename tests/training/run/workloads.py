"""A workload whose orders say what to do, and a user's model that no worker can import."""

import os
import time
from types import SimpleNamespace

import torch

FACTORY = """
import scaling
from torch import nn

def make(num_classes):
    return nn.Sequential(nn.Flatten(), nn.Dropout(0.1), nn.Linear(64, num_classes), scaling.Double())
"""
SCALING = """
import torch

class Double(torch.nn.Module):
    def forward(self, x):
        return 2 * x
"""


class Calls:
    name = "calls"
    device = torch.device("cpu")

    def on(self, device):
        return self

    def carry_out(self, order, advance=lambda work: None):
        outcome = order.call()
        advance(order.work)
        return [outcome]


def orders(*calls):
    return [SimpleNamespace(work=1, call=call) for call in calls]


def outcomes(executor, *calls, threads=False):
    """What each call returned, in their order."""
    progress = []
    finished = dict(executor.run(orders(*calls), threads, progress.append))
    assert sum(progress) == len(calls)
    return [finished[index][0] for index in range(len(calls))]


def meeting(folder, processes):
    """A call that returns its process's id, once that many processes have made it."""

    def meet():
        (folder / str(os.getpid())).touch()
        deadline = time.monotonic() + 120
        while len(list(folder.iterdir())) < processes and time.monotonic() < deadline:
            time.sleep(0.02)
        return os.getpid()

    folder.mkdir()
    return meet


def write_factory(folder):
    (folder / "dropout_net.py").write_text(FACTORY)
    (folder / "scaling.py").write_text(SCALING)
    return f"{folder / 'dropout_net.py'}:make"


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
