"""From a wrong model to the one call that is wrong. Each call is judged on the inputs that the device gave it."""
