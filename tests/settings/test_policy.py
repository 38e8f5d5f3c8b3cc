import pytest

from privguard.errors import InputError
from privguard.settings.policy import Policy


@pytest.mark.parametrize("given", [["10%", "Sex=5%", "sex=5%"], {"*": 0.1, "Sex": "5%"}])
def test_a_gain_is_limited_for_all_and_by_name(given):
    assert Policy.gather(None, {"max_gain": given}).max_gain == {"*": 0.1, "sex": 0.05}


@pytest.mark.parametrize("given", [["5%", "50%"], ["sex=5%", "Sex=50%"], {"sex": "5%", "Sex": "50%"}])
def test_a_second_limit_on_a_gain_cannot_loosen_the_first(given):
    with pytest.raises(InputError, match="--max-gain sets one limit twice"):
        Policy.gather(None, {"max_gain": given})
