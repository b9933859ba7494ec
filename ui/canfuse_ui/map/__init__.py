"""The route map of the Review page."""
