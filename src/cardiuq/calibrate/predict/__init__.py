"""What a posterior says of outputs that were not fitted: predictions, scores, decisions, model weights."""
