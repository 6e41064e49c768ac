"""Gradients of transport values, from their solutions alone. Only `tensors` needs PyTorch."""
