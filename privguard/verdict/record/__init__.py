"""The record of a verdict: what it holds besides the findings, and the page that a privacy officer signs."""
