"""The tools of the `dataset` command, which build, check, draw and de-identify data in `label_format`."""
