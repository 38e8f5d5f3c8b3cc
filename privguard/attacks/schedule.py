"""The learning rates with which the attacks train their networks."""


def learning_rates(peak: float, steps: int, cooldown: float) -> list[float]:
    """One for each step: `peak`, and then a straight line toward zero over the last `cooldown` share of the steps."""
    return [peak * min(1, (steps - step) / (cooldown * steps)) for step in range(steps)]
