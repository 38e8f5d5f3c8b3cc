"""Rates, which users write as `1%` or `0.01`."""

from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer

HEADLINE_FPR = 0.01
STANDARD_FPRS = (0.1, 0.01, 0.001)


def parse_rate(given: float | str) -> float:
    """A bare number from 1 up could be a percentage or not, and is refused."""
    text = str(given).strip().replace(",", ".")
    try:
        number = float(text.removesuffix("%"))
    except ValueError:
        raise ValueError(f"'{given}' is not a rate; write it as 1% or 0.01") from None
    if not text.endswith("%") and 1 <= number <= 100:
        raise ValueError(f"'{given}' is ambiguous; write {number:g}% or {number / 100:g}")
    rate = round(number / 100, 12) if text.endswith("%") else number
    if not 0 < rate <= 1:
        raise ValueError(f"'{given}' is not above 0% and at most 100%")
    return rate


def _spell_rate(rate: float) -> float | str:
    """In a form that `parse_rate` reads back."""
    return "100%" if rate == 1 else rate


def _parse_fpr(given: float | str) -> float:
    rate = parse_rate(given)
    if not 1e-9 <= rate < 1:
        raise ValueError(f"'{given}' is not a usable false-positive rate; it must be below 100%")
    return rate


Rate = Annotated[float, BeforeValidator(parse_rate), PlainSerializer(_spell_rate)]
Fpr = Annotated[float, BeforeValidator(_parse_fpr)]
