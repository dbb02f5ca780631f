"""Call OpenAI-compatible servers, and parse their responses."""
