"""A store in a GitHub repository: records and pages on a branch, files in releases, and the site on Pages."""
