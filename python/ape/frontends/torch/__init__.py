"""PyTorch models, by way of `torch.export`. Only `entry` can be imported without PyTorch."""
