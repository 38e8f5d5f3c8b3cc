"""Causal language models of the transformers library, fine-tuned whole or with an adapter."""
