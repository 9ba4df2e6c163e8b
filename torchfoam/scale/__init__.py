"""How wide a dent should be: `units` for each column, and `likelihood` for their common factor."""
