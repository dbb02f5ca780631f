"""What a fit produces: its summary, its routers and their files."""
