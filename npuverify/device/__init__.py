"""The device and how work is laid on it: platforms, plans, hazards, checked memory, faults. Knows no operator."""
