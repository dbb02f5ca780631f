"""The tiers of a cascade, and the connections to their servers."""
