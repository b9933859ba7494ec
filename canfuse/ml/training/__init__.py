"""The training loop, data splits, checkpoints and distributed training."""
