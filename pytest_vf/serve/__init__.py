"""Episodes for trainers and optimisers, with no pytest."""
