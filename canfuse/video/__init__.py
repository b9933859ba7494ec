"""Video containers, frame-exact reading, the camera model, and dashcam conventions."""
