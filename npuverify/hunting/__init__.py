"""From one example call to others, and from those that fail to a few small findings."""
