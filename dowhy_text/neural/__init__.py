"""What every network here shares: devices, layers, gates, losses and the training loop."""
