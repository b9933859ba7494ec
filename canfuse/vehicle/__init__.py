"""Vehicle profiles, fingerprinting, standard signals and vehicle dynamics."""
