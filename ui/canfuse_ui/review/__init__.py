"""The Review page: the player and its panels."""
