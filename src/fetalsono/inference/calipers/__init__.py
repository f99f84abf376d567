"""The pipeline that names the plane, places the calipers and screens the brain."""
