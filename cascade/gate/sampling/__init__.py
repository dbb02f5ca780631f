"""Choose the requests that every tier answers, for the monitor and for the next fit."""
