"""From records as they were read to the numbers that a model takes."""
