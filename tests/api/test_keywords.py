"""The public functions' typed keywords, and the examples in their docstrings."""

import doctest
import inspect
import shutil
from pathlib import Path
from typing import get_args, get_type_hints

import pytest
from pydantic import TypeAdapter, ValidationError

import privguard
from privguard.defenses import parse_defenses
from privguard.releasing.release import Release
from privguard.settings import generate_keywords, keywords
from privguard.settings.audit import AuditSettings
from privguard.settings.compare import CompareSettings
from privguard.settings.policy import Policy
from privguard.settings.release import ReleaseSettings
from privguard.settings.train import TrainSettings
from privguard.settings.updates import UpdatesSettings
from privguard.testing import assert_private

STORED = Path(__file__).parents[1] / "format-2"
SETTINGS = {
    privguard.compare: CompareSettings,
    privguard.audit: AuditSettings,
    privguard.train: TrainSettings,
    privguard.release: ReleaseSettings,
    privguard.audit_updates: UpdatesSettings,
    privguard.gate: Policy,
    assert_private: Policy,
}


def keyword_types(function):
    [typed_dict] = get_args(get_type_hints(function)[inspect.getfullargspec(function).varkw])
    return get_type_hints(typed_dict)


def test_the_typed_keywords_are_current():
    is_current = Path(keywords.__file__).read_text("utf-8") == generate_keywords.source()
    assert is_current, "Run python -m privguard.settings.generate_keywords"


@pytest.mark.parametrize(("function", "settings"), SETTINGS.items())
def test_a_function_names_each_of_its_settings_once(function, settings):
    positional = inspect.getfullargspec(function).args
    assert keyword_types(function).keys() == settings.model_fields.keys() - positional


@pytest.mark.parametrize(
    ("function", "name", "right", "wrong"),
    [
        (privguard.compare, "models", [8], "many"),
        (privguard.compare, "defense", ["none", ["none", "dropout"], ("none",)], 3),
        (privguard.compare, "out", ["report", Path("report")], True),
        (privguard.compare, "label", ["income", 3, ["flu", "cold"], ("flu", 4)], 0.5),
        (privguard.compare, "fpr", ["1%", 0.01, ["1%", 0.05]], {"1%": 1}),
        (privguard.audit, "classes", ["a,b", ["a", "b"], range(3)], 3),
        (privguard.train, "tune", ["lora"], "some"),
        (privguard.release, "time", ["5m", 90, 0.5], ["5m"]),
        (privguard.audit_updates, "update_size", [1, "1,10", [1, 10]], 1.5),
        (privguard.gate, "max_tpr", ["10%", 0.1], ["10%"]),
        (privguard.gate, "max_gain", ["10%", 0.1, ["sex=5%"], {"sex": 0.05}], {"sex": [0.05]}),
        (privguard.gate, "defense", ["none"], ["none"]),
    ],
)
def test_a_keywords_type_admits_what_its_setting_does(function, name, right, wrong):
    declared = TypeAdapter(keyword_types(function)[name])
    needed = {"max_epsilon": 1} if function is privguard.gate else {}
    for value in [*right, None]:
        declared.validate_python(value, strict=True)
        SETTINGS[function].gather(None, needed | {name: value})
    with pytest.raises(ValidationError):
        declared.validate_python(wrong, strict=True)


@pytest.fixture
def stored_results(monkeypatch, tmp_path):
    """The options are checked as ever, and a stored result then stands in for the training."""
    monkeypatch.chdir(tmp_path)
    Path("test.csv").write_text("age,job\n31,cook\n")
    for folder, kind in {"privguard-audit": "audit", "privguard-report": "compare"}.items():
        Path(folder).mkdir()
        shutil.copy(STORED / f"{kind}.json", f"{folder}/report.json")
    audit = privguard.read_report(STORED / "audit.json")
    sweep = privguard.read_report(STORED / "compare.json")
    passed = privguard.gate(sweep, defense="dp-sgd:epsilon=1", max_tpr="10%")
    bundle = privguard.load(STORED / "bundle")
    results = {
        "audit.run_audit": audit,
        "compare.run_compare": sweep,
        "audit_updates.run_updates": privguard.read_report(STORED / "updates.json"),
        "train.run_train": bundle,
        "release.run_release": Release(passed, "Passed.", sweep, audit, bundle),
    }
    for name, result in results.items():

        def stand_in(settings, *_, result=result):
            parse_defenses(getattr(settings, "defense", []))
            return result

        monkeypatch.setattr(f"privguard.api.{name}", stand_in)


@pytest.mark.usefixtures("stored_results")
@pytest.mark.parametrize("function", [*SETTINGS, privguard.plot])
def test_a_docstring_describes_each_argument_and_its_example_runs(function):
    for name in inspect.signature(function).parameters:
        assert f"{name}: " in function.__doc__
    examples = doctest.DocTestParser().get_examples(function.__doc__)
    assert any(f"{function.__name__}(" in example.source for example in examples)
    exec("".join(example.source for example in examples), {})
