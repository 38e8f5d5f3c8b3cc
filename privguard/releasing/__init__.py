"""One model for release: choosing it, training it, and auditing it."""
