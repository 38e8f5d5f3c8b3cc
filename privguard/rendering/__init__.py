"""A report for people: prose, tables, plots, the page and the terminal. No torch here."""
