"""Whether a recorded answer still holds, for a resume and for the cache."""
