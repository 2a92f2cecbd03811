"""The commands that `app` lists. All are imported for `--help`, so these modules stay light."""
