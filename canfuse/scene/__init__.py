"""Ego poses, tracks of other road users and road maps, with their readers."""
