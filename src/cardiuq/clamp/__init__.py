"""One current under voltage clamp."""
