"""Commands that create, inspect, edit and export drives."""
