import pytest

from privguard.spec import family, layers, same_spec


def test_a_plus_in_a_number_stacks_nothing():
    spec = "dp-sgd:epsilon=1e+3:clip=2+top-k"
    assert layers(spec) == [("dp-sgd", [("epsilon", "1e+3"), ("clip", "2")]), ("top-k", [])]
    assert family(spec) == "dp-sgd+top-k"


@pytest.mark.parametrize(
    ("other", "same"),
    [
        (" DP_SGD : clip=2.0 : epsilon = 1e+3 + top-k", True),
        ("dp-sgd:epsilon=1e+3:clip=20+top-k", False),
        ("dp-sgd:epsilon=1e+3+top-k:clip=2", False),
        ("top-k+dp-sgd:epsilon=1e+3:clip=2", False),
        ("dp-sgd:epsilon=1e+3:clip=2", False),
    ],
)
def test_specs_are_the_same_only_up_to_spelling(other, same):
    assert same_spec("dp-sgd:epsilon=1e+3:clip=2+top-k", other) == same
