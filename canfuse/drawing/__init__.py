"""The steering overlay and the bird's-eye view."""
