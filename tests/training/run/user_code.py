"""A user's project, in which each number reaches the factory's result by a route of its own."""

import importlib
import re
import sys

from privguard.models.factories import import_object

FACTORY = """
import dataclasses, enum, functools, typing
import numpy as np, torch
from sklearn.frozen import FrozenEstimator
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from torch import nn
import wave
from project import settings
from project.helpers import helper

GLOBAL = 11
WORDS = {"a", "b", "c", "d", "e", "f", 12}
LOOK_UP = {"key": 13}.get
ARRAY = np.array([14])
TENSOR = torch.tensor([15])
FITTED = FunctionTransformer(StandardScaler().fit([[16]]).transform)
FROZEN = FrozenEstimator(StandardScaler().fit([[17]]))
PARTIAL = functools.partial(abs, 18)
RANDOM = np.random.RandomState(19)

def enclose(value):
    return lambda: value

closure = enclose(20)

def with_defaults(first=21, *, second=22):
    return first, second, with_defaults.attribute

with_defaults.attribute = 23

@torch.no_grad()
def decorated():
    return 24

@functools.wraps(nn.functional.relu)
def disguised():
    return 25

class Meta(type):
    def width(cls):
        return 26

class Base(nn.Module, metaclass=Meta):
    depth = 27

    @staticmethod
    def static():
        return 28

class Net(Base):
    def forward(self, x):
        self.size = x
        return self.size[...], self.depth, self.static(), Net.width()

    @property
    def size(self):
        return self._size + 29

    @size.setter
    def size(self, value):
        self._size = value + 30

@dataclasses.dataclass(slots=True)
class Slotted:
    value: int

class Pair(typing.NamedTuple):
    value: int

    def shifted(self):
        return self.value + 31

class Choice(enum.Enum):
    ONE = 32

class Listed(list):
    pass

class Forgetful:
    def __getstate__(self):
        return {}

SLOTTED, PAIR, LISTED, FORGETFUL = Slotted(33), Pair(34), Listed([35]), Forgetful()
FORGETFUL.value = 36

def make():
    import project.late
    from project.later import VALUE

    return [
        37, [GLOBAL for _ in "nested"], sorted(map(str, WORDS)), LOOK_UP("key"), ARRAY, TENSOR, PARTIAL(),
        FITTED.transform([[0]]), FROZEN.transform([[0]]), RANDOM.get_state()[1][0], closure(), with_defaults(),
        decorated(), disguised(), Net()(ARRAY), SLOTTED, PAIR.shifted(), Choice.ONE.value, LISTED, FORGETFUL.value,
        helper(), settings.VALUE, wave.VALUE, project.VALUE, project.late.VALUE, VALUE,
    ]
"""
FILES = {
    "factory.py": FACTORY,
    "wave.py": "VALUE = 38",  # also a name in the standard library
    "project/__init__.py": "VALUE = 39",
    "project/settings.py": "VALUE = 40",
    "project/late.py": "VALUE = 41",
    "project/later.py": "VALUE = 42",
    "project/helpers.py": "def helper():\n    from outside import VALUE\n    return 43, VALUE()",
    "outside/__init__.py": "def VALUE():\n    from .types import VALUE\n    return VALUE",
    "outside/types.py": "VALUE = 44",
}
NUMBERS = re.findall(r"\b\d\d\b", " ".join(FILES.values()))


def forget_modules():
    for name in list(sys.modules):
        if name.partition(".")[0] in ("factory", "wave", "project", "outside"):
            del sys.modules[name]


def load_factory(folder, place, edited=None):
    """Write the project with the number `edited` changed, and import it afresh. `folder` must be on the path."""
    sources = {name: source.replace(edited, "99") if edited else source for name, source in FILES.items()}
    for name, source in sources.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(source)
    forget_modules()
    importlib.invalidate_caches()
    if place == "notebook":  # which is `__main__` with no file
        namespace = {"__name__": "__main__"}
        exec(compile(sources["factory.py"], f"<cell in {folder}>", "exec"), namespace)
        return namespace["make"]
    return import_object({"file": f"{folder / 'factory.py'}:make", "module": "factory:make"}[place])
