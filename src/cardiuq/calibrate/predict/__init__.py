"""What a posterior predicts, how well that meets data which it never saw, and which model to believe."""
