"""Tables as people save them, turned into rows of numbers. This package knows nothing of foams."""
