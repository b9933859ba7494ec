"""One reader for each format of CAN frame log."""
