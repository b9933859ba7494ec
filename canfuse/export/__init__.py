"""Exporting a drive as a table, a CAN log, a video or an image sequence."""
