"""Si-ChauffeurNet, which predicts the ego trajectory from a bird's-eye raster."""
