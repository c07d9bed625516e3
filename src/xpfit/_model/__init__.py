"""A fitted model: its record, its predictions and scores, and its file."""
