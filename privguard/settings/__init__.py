"""The options of each command. Flags, keywords and config files share them."""
