"""Convert the requests and replies of other APIs to those of chat completions."""
