"""What a turn came to, out of all that its agent sent: the answer, how it ended, and its cost."""
