"""The functions that users call, one file each."""
