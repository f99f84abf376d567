"""The pipeline that screens the neck of a first-trimester profile and places the `nt` calipers."""
