"""Road users, their lights and hand signals, and traffic lights, from the forward camera."""
