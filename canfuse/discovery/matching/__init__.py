"""Identifying fields by comparing them with reference motion and with one another."""
