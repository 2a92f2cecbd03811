"""Every touch of a user's files and of git."""
