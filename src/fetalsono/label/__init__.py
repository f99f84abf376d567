"""The annotation server: a MONAI Label app that proposes calipers, stores readers' corrections and fine-tunes bundles.

It collects labels. `label_format` defines their file format, and `dataset_tools` imports them from other tools.
Only `app`, `routes` and `launch` import MONAI Label, and only `fine_tuning` and `acceptance` need torch.
"""
