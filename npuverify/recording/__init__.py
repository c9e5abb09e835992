"""A reference, recorded once as the steps that it takes in its real dtypes. Everything else replays those steps."""
