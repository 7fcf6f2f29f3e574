"""What a plan hands to a builder, and the records that come back."""
