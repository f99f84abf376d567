"""Pack the MONAI bundles as zips that run where FetalSono is not installed."""

import argparse
import sys
from pathlib import Path

from fetalsono.cli.arguments import parse_path_argument


def add_arguments(parser: argparse.ArgumentParser) -> None:
    pack = parser.add_subparsers(dest="action", required=True).add_parser("pack", description=__doc__)
    pack.add_argument("--out", type=parse_path_argument, required=True, metavar="DIR")
    pack.add_argument(
        "--bundle",
        type=parse_path_argument,
        action="append",
        metavar="DIR",
        help="pack this bundle, in place of the shipped ones; repeatable",
    )


def run(args: argparse.Namespace) -> int:
    from fetalsono.inference import BundleError, Measurer
    from fetalsono.inference.bundle import list_shipped_bundles
    from fetalsono.packing import pack_bundle

    # A wheel holds only what measuring needs, so its complete bundles are looked for in the working directory.
    bundle_directories = args.bundle or [
        directory if (directory / "models/model.pt").exists() else Path("monai_bundles", role)
        for role, directory in list_shipped_bundles().items()
    ]
    try:
        Measurer.load(bundle_directories)  # Refuses two bundles of one role, whose zips would have one name.
        for bundle_directory in bundle_directories:
            print(pack_bundle(bundle_directory, args.out))
    except (BundleError, OSError) as error:
        hint = "" if args.bundle else " (run this in a checkout, or give --bundle)"
        print(f"fetalsono bundle: {error}{hint * isinstance(error, BundleError)}", file=sys.stderr)
        return 2
    return 0
