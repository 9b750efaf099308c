"""What data can say about parameters, and which experiments would say more."""
