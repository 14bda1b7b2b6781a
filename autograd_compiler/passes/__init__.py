"""Passes from tensor IR to tensor IR."""
