"""What a project that uses wheelyard is set up with."""
