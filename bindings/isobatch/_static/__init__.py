"""Static models: their padding, their conversion and their checks."""
