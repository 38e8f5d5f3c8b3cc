"""Training a language model on next-token prediction."""
