"""Train and apply a risk score from labelled events."""
