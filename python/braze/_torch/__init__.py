"""PyTorch: its tensors, and the torch.compile backend."""
