"""How wide a dent should be."""
