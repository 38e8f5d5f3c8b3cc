"""Where models are trained: the cache, this machine, or a cluster."""
