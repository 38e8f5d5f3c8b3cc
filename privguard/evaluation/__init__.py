"""From the models' replies to a point of a report: attacks, grading, utility and claims."""
