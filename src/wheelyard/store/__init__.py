"""A folder or a bucket that holds wheels, records and pages."""
