"""Convert the records of each log format to `LoggedCall`s."""
