"""A run's hold on its files: what calls read and change, and taking writes out and back in."""
