"""The commands that combine planning, building and publishing: release, adopt and gpu-test."""
