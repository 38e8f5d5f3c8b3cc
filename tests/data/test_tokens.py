import numpy as np
import pytest

from privguard.data.tokens import IDENTIFIER, SCORED, has, ids_of, padded, public_log_probabilities, with_public


@pytest.mark.parametrize(
    "secret",
    ["ann.lee+x@mail.example.org", "+1 (555) 010-7788", "4111 1111 1111 1111", "12 Old Mill Road", "AB12CD345E"],
)
def test_an_identifier_is_found_whole(secret):
    assert IDENTIFIER.findall(f"In 2019, 3,500 of us paid 12.50 to {secret} and to nobody else.") == [secret]


def test_a_token_keeps_its_id_and_its_flags_beside_its_public_log_probability():
    logs = np.array([[0, -79.9, -1e-3, 0]])
    tokens = with_public(padded([np.array([7, 250_000 | SCORED, SCORED])]), logs)
    assert ids_of(tokens).tolist() == [[7, 250_000, 0, 0]]
    assert has(tokens, SCORED).tolist() == [[False, True, True, False]]
    np.testing.assert_allclose(public_log_probabilities(tokens), logs, atol=1e-5)
