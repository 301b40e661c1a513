"""Ready-made ways to grade a reply: scorers and judges."""
