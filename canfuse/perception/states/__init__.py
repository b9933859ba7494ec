"""Classifiers of what an object signals: vehicle lights, traffic lights and hand signals."""
