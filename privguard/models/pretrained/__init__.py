"""Models that start from public weights, named as `hf:NAME` or `timm:NAME`."""
