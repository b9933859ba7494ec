"""GPS logs: GPX, NMEA and VBO."""
