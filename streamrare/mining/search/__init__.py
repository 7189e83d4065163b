"""What the stages share: transaction sets, depth-first and level-wise search, columnar results."""
