"""DBC loading and repair, the vectorized frame decoder, and OBD-II replies."""
