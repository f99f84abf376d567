"""Patient keys that cannot be computed from a patient ID without the site's secret."""

import hmac
import os
import re
import secrets
from contextlib import suppress
from itertools import count
from pathlib import Path

from fetalsono.label_format.label import LabelError
from fetalsono.label_format.splits import compute_validation_bucket

SECRET_FILE_VARIABLE = "FETALSONO_SECRET_FILE"
_MIN_SECRET_BYTES = 32
_UNKEYED_PATIENT = re.compile(r"dicom-[0-9a-f]{16}")


def pseudonymize_patient(patient: str) -> str:
    """Replace the unkeyed hash that `read_dicom_fields` gives with an HMAC. Any other `patient` is returned unchanged.

    The result stays on the side of `fit` and `validation` that `patient` is on, for any `validation_share` in tenths.
    Raises `LabelError` if the secret can be neither read nor created.
    """
    if not _UNKEYED_PATIENT.fullmatch(patient):
        return patient
    # Only the decile is preserved: the whole bucket would narrow a guessed ID to 1 in 1,000, not 1 in 10.
    secret, decile = load_site_secret(), compute_validation_bucket(patient) // 100
    candidates = (
        "site-" + hmac.digest(secret, f"{patient} {nonce}".encode(), "sha256").hex()[:16] for nonce in count()
    )
    return next(candidate for candidate in candidates if compute_validation_bucket(candidate) // 100 == decile)


def load_site_secret() -> bytes:
    """Read the secret, after creating it if its file does not exist. It is kept out of datasets, which get shared."""
    path = Path(os.environ.get(SECRET_FILE_VARIABLE) or "~/.fetalsono/site-secret").expanduser()
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            with (
                suppress(FileExistsError),
                os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file,
            ):
                file.write(secrets.token_hex(_MIN_SECRET_BYTES) + "\n")
        secret = path.read_bytes().strip()
    except OSError as error:
        raise LabelError(
            f"{path}: {error.strerror}: set {SECRET_FILE_VARIABLE} to a file for the site's secret"
        ) from error
    if len(secret) < _MIN_SECRET_BYTES:
        raise LabelError(f"{path}: the site's secret is shorter than {_MIN_SECRET_BYTES} bytes: restore or delete it")
    return secret
