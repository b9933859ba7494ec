"""The Search page: matches of a condition in all drives."""
