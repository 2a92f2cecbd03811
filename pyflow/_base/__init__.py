"""What every other package may use: config, clock, text, processes, and the protocol."""
