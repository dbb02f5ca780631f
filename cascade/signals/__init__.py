"""Features and scores of an answer, shared by the fit and the gate."""
