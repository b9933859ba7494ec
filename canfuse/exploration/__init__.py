"""Exploring raw CAN frames: message statistics, bit changes and DBC editing."""
