"""Compiles programs to shared libraries, keeps them on disk, and calls them on NumPy arrays."""
