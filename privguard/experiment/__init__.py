"""The membership game that `compare` and `audit` share."""
