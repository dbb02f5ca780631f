"""The proxy's three APIs: each converts its requests to chat completions, and the answers back."""
