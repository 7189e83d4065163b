"""Match per-key event sequences against declared beliefs, and mine their violations."""
