"""Detection of positions and VINs, which exports withhold unless they are requested."""
