"""Decoding a drive's logs into its signal store and catalog."""
