"""Readers of CAN frame logs and signal tables, with timestamp correction."""
