"""Write the observation log: build the rows of each request, and append them on a thread."""
