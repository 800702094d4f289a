"""The classifier that is fitted to a catalogue. Only this package tells its kinds apart."""
