"""Road friction on each side of the car, estimated from its CAN signals."""
