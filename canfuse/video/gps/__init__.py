"""GPS records inside video files."""
