"""report.json: its schema, reading it, and its figures as text. Nothing here draws or judges."""
