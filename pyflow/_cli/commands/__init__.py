"""Each module here lists its `COMMANDS`. All are imported for `--help`, so they stay light."""
