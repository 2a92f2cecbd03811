"""What a project has apart from its runs: flows, vendors, the cache and workers."""
