"""A simulated town with traffic lights and other vehicles."""
