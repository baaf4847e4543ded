"""What every part shares: checks of arguments, options, warnings and statistics. No PyTorch."""
