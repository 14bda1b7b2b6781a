"""The tensor IR: pure definitions over immutable, interned expressions."""
