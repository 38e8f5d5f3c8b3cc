"""The prose, tables and plots of a report on updates."""
