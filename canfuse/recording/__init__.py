"""Recording CAN frames and video into a new drive."""
