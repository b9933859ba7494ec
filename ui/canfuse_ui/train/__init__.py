"""The Train page: training, evaluation and comparison."""
