"""The cost and the latency of each request at each tier."""
