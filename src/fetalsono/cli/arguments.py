"""Kinds of argument that several commands take."""

import argparse
from collections.abc import Callable
from pathlib import Path


def parse_path_argument(text: str) -> Path:
    if not text:  # An unset shell variable, which `Path` would take for the current directory.
        raise argparse.ArgumentTypeError("the path is empty")
    return Path(text)


def parse_fetus_argument(text: str) -> tuple[str, Path]:
    label, equals, path = text.partition("=")
    if not (label.strip() and equals):
        raise argparse.ArgumentTypeError(f"{text!r} is not a label and a path, such as A=exam/IM_0003")
    return label, parse_path_argument(path).expanduser()  # A shell leaves the ~ after an equals sign alone.


def create_text_validator(parse: Callable[[str], object]) -> Callable[[str], str]:
    """Return an argparse type that checks text with `parse`, and returns the text unchanged."""

    def validate_text(text: str) -> str:
        try:
            parse(text)
        except ValueError as error:
            raise argparse.ArgumentTypeError(str(error)) from None
        return text

    return validate_text


def parse_spacing_argument(text: str) -> tuple[float, float] | None:
    from fetalsono.scans import parse_spacing

    try:
        spacing = [float(number) for number in text.split(",")]
        return parse_spacing(spacing)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not millimetres above 0, such as 0.2 or 0.2,0.25") from None
