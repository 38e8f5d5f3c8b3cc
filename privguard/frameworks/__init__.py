"""What privguard knows of the objects of scikit-learn and of the boosting libraries."""
