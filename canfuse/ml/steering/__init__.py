"""Models that predict steering from video and CAN signals."""
