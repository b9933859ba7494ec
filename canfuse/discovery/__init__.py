"""Finding the standard signals in CAN frames that no DBC describes."""
