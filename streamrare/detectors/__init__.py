"""The detectors, which turn updates of the model into findings."""
