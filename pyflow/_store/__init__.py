"""What lasts across runs: their index, spending, sessions, decisions and the cache."""
