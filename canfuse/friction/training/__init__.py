"""Fitting a friction estimator on simulated runs."""
