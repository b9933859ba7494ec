"""Time series, standard signal names, the signal catalog and resampling."""
