"""Nothing that should count against a model may improve its verdict."""

from functools import cache

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from privguard.report.schema import SHORT_NAMES, needs_file
from privguard.settings.policy import Policy
from privguard.verdict.findings import Limit
from privguard.verdict.gate import judge
from tests.builders import audit_report, by_subgroup, cell, compare_report, guarantee, objections, point

RANK = {"fail": 0, "undecided": 1, "pass": 2}
LIMITS = {
    "max_tpr": [0.05, 0.1, 0.3],
    "max_exposed_tpr": [0.05, 0.1, 0.3],
    "max_subgroup_tpr": [0.05, 0.1, 0.3],
    "max_auc": [0.53, 0.6],
    "max_epsilon": [1, 8],
}
cached_cell = cache(cell)
many = settings(max_examples=300)
tprs = st.sampled_from([0.01, 0.01, 0.02, 0.02, 0.04, 0.08, 0.2])
cells = st.fixed_dictionaries(
    {
        "tpr": tprs,
        "reach": st.sampled_from([0.005, 0.005, 0.005, 0.11]),
        "references": st.none() | tprs,
        "with_twins": st.sampled_from([0.0, 0.0, 0.0, 0.3]),
    }
)
policies = st.fixed_dictionaries(
    {"queries_only": st.booleans()}, optional={name: st.sampled_from(values) for name, values in LIMITS.items()}
).filter(lambda limits: len(limits) > 1)


@st.composite
def cases(draw):
    names = ["typical", "exposed", "file", "file_exposed"]
    kind = draw(st.sampled_from(["audit", "compare"]))
    names += ["canaries", "file_canaries"] if kind == "compare" else []
    names += ["persons", "file_persons"] if draw(st.integers(0, 3)) == 3 else []
    others = {
        "kind": kind,
        "guarantee": draw(st.sampled_from([None, guarantee(0.02, 1.0), guarantee(0.23, 8.0)])),
        "unread": draw(st.sampled_from([None, None, "no attack can read it"])),
        "breakdowns": by_subgroup(draw(tprs)),
        "file_breakdowns": by_subgroup(draw(tprs)),
    }
    return {name: draw(cells) for name in names}, others


def made(case):
    grid, others = case
    fields = others | {name: cached_cell(**fields) for name, fields in grid.items()}
    report = audit_report if fields.pop("kind") == "audit" else compare_report
    return report(point(**fields))


def rank(made_up, limits):
    return RANK[judge(made_up, Policy(**limits)).outcome]


@many
@given(cases(), policies)
def test_a_further_or_stricter_limit_never_helps(case, limits):
    made_up = made(case)
    before = rank(made_up, limits)
    for name, values in LIMITS.items():
        # Until it is set, the limit on the most exposed is --max-tpr.
        held = limits.get(name, limits.get("max_tpr", 1) if name == "max_exposed_tpr" else float("inf"))
        for stricter in (value for value in values if value <= held):
            assert rank(made_up, limits | {name: stricter}) <= before
    assert rank(made_up, limits | {"queries_only": False}) <= before


@many
@given(cases(), policies)
def test_a_higher_figure_never_helps(case, limits):
    grid, others = case
    before = rank(made(case), limits)
    for name, fields in grid.items():
        for figure in ("tpr", "references", "with_twins"):
            higher = fields | {figure: (fields[figure] or 0) + 0.05}
            assert rank(made((grid | {name: higher}, others)), limits) <= before


@many
@given(cases(), policies)
def test_a_missing_measurement_never_makes_a_pass(case, limits):
    """A guarantee takes no measurement, so there is none here."""
    whole = made((case[0], case[1] | {"guarantee": None}))
    assume(rank(whole, limits) < RANK["pass"])
    lacking = [{name: None} for name in case[0] if name != "typical"] + [{"breakdowns": []}, {"file_breakdowns": []}]
    lacking += [{name: cell(0.02).model_copy(update={"auc": None, "tpr": {"0.01": None}})} for name in case[0]]
    for missing in lacking:
        left = whole.point().model_copy(update=missing)
        assert rank(whole.model_copy(update={"points": [left]}), limits) < RANK["pass"]


@many
@given(cases(), policies)
def test_a_verdict_says_one_thing_of_the_file(case, limits):
    verdict = judge(made(case), Policy(**limits))
    names = [finding.name for finding in verdict.findings]
    assert len(set(names)) == len(names)
    if any(one.about == "file" for one in verdict.findings):
        passed = [one.about for one in verdict.findings if one.outcome == "pass" and isinstance(one.about, Limit)]
        assert all(limit.access != "file" for limit in passed)
        assert "not cleared" in verdict.covers


@many
@given(cases(), policies)
def test_whatever_is_not_a_pass_has_a_remedy_and_only_remedies_spell_flags(case, limits):
    for finding in judge(made(case), Policy(**limits)).findings:
        assert bool(finding.remedies) == (finding.outcome != "pass")
        assert "--" not in finding.found


@pytest.mark.parametrize(("view", "field"), SHORT_NAMES.items())
def test_each_cell_can_fail_a_model_alone(view, field):
    safe = dict.fromkeys(SHORT_NAMES.values(), cell(0.02))
    leaky = compare_report(point(**safe | {field: cell(0.4)}))
    for policy in (Policy(max_tpr=0.1), Policy(max_exposed_tpr=0.1)):
        assert judge(compare_report(point(**safe)), policy).passed
        assert objections(judge(leaky, policy)) == {f"TPR at 1% FPR, {view}": "fail"}
    assert judge(leaky, Policy(max_tpr=0.1, queries_only=True)).passed == needs_file(view)


def test_a_subgroup_is_held_to_its_limit_from_the_file_too():
    leaky = audit_report(point(file_breakdowns=by_subgroup(0.4)))
    assert judge(audit_report(), Policy(max_subgroup_tpr=0.1)).passed
    assert objections(judge(leaky, Policy(max_subgroup_tpr=0.1))) == {"TPR at 1% FPR, class rare from the file": "fail"}
    assert judge(leaky, Policy(max_subgroup_tpr=0.1, queries_only=True)).passed


@pytest.mark.parametrize(("ceiling", "objection"), [(0.23, {"the model's file": "undecided"}), (0.05, {})])
def test_only_a_ceiling_within_the_limit_speaks_for_an_unread_file(ceiling, objection):
    unread = point(file=None, file_exposed=None, unread="no attack can read it", guarantee=guarantee(ceiling))
    assert objections(judge(audit_report(unread), Policy(max_tpr=0.1, max_epsilon=8))) == objection


@pytest.mark.parametrize(
    "exposed", [cell(0.2, reach=0.11), cell(0.05, reach=0.11, with_twins=0.3)], ids=["over the ceiling", "twins"]
)
def test_a_ceiling_does_not_speak_against_a_measurement_or_for_twins(exposed):
    def gated(exposed):
        return judge(audit_report(point(exposed=exposed, guarantee=guarantee(0.02))), Policy(max_tpr=0.1))

    assert gated(cell(0.05, reach=0.11)).passed
    assert objections(gated(exposed)) == {"TPR at 1% FPR, exposed records": "undecided"}
