"""Tables of decoded signals: one reader, and a `Dialect` for each app."""
