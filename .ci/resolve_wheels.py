"""Check that `pip install '.[jpeg12]'` needs no compiler on any supported platform."""

import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from importlib.metadata import PathDistribution
from pathlib import Path
from typing import NamedTuple
from zipfile import Path as ZipPath

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, parse_wheel_filename
from packaging.version import Version

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
# Slicer 5.12 ships these, and the extension must be installable without replacing them.
SLICER_REQUIREMENTS = ("numpy==2.4.6", "pydicom==3.0.2", "highdicom==0.27.0")


class Target(NamedTuple):
    system: str
    machine: str
    python: str
    in_slicer: bool = False

    def get_platform_tags(self) -> list[str]:
        """Return the wheel tags of the oldest supported release: glibc 2.28, or macOS 13. Pip adds older macOS tags."""
        linux_tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(5, 29))]
        prefixes = {"Linux": linux_tags, "Darwin": ["macosx_13_0"], "Windows": ["win"]}[self.system]
        return [f"{prefix}_{self.machine.lower()}" for prefix in prefixes]

    def select_requirements(self, lines: Iterable[str]) -> set[str]:
        """Return the `lines` that apply here, without markers, which pip would evaluate for the host instead."""
        environment = {
            "platform_system": self.system,
            "sys_platform": "win32" if self.system == "Windows" else self.system.lower(),
            "os_name": "nt" if self.system == "Windows" else "posix",
            "platform_machine": self.machine,
            "python_version": self.python,
            "python_full_version": f"{self.python}.0",
            "extra": "",
        }
        markers = {line: Requirement(line).marker for line in lines}
        return {
            line.partition(";")[0] for line, marker in markers.items() if not marker or marker.evaluate(environment)
        }


def list_targets() -> list[Target]:
    pythons = list(SpecifierSet(PROJECT["requires-python"]).filter(f"3.{minor}" for minor in range(8, 20)))
    slicer_platforms = [("Linux", "x86_64"), ("Windows", "AMD64"), ("Darwin", "x86_64")]
    platforms = [*slicer_platforms, ("Linux", "aarch64"), ("Darwin", "arm64")]
    targets = [Target(*platform, python) for python in pythons for platform in platforms]
    return targets + [Target(*platform, "3.12", in_slicer=True) for platform in slicer_platforms]


def download_wheels(target: Target, requirements: set[str]) -> tuple[dict[str, Version], set[str]]:
    """Return the resolved version of each package, and the requirements of those wheels on `target`."""
    options = [f"--python-version={target.python}", *(f"--platform={tag}" for tag in target.get_platform_tags())]
    versions, dependencies = {}, set()
    with tempfile.TemporaryDirectory() as directory:
        command = [*PIP, "download", "--only-binary=:all:", f"--dest={directory}", *options, *sorted(requirements)]
        if (result := subprocess.run(command, capture_output=True, text=True)).returncode:
            sys.exit(f"{target}: {result.stderr}")
        for wheel in Path(directory).iterdir():
            name, versions[name], *_ = parse_wheel_filename(wheel.name)
            metadata_directory = next(path for path in ZipPath(wheel).iterdir() if path.name.endswith(".dist-info"))
            dependencies |= target.select_requirements(PathDistribution(metadata_directory).requires or ())
    return versions, dependencies


@cache
def list_source_versions(name: str, python: str) -> list[Version]:
    """Return the releases of `name` that have a source archive or a pure Python wheel."""
    command = [*PIP, "index", "versions", "--platform=any", f"--python-version={python}", name]
    result = subprocess.run(command, capture_output=True, text=True)
    if "No matching distribution" in result.stderr:
        return []
    result.check_returncode()
    return list(map(Version, result.stdout.partition("Available versions: ")[2].splitlines()[0].split(", ")))


def resolve_wheels(target: Target, lines: list[str]) -> tuple[dict[str, Version], list[Requirement]]:
    """Return the version of each package that `lines` need on `target`, and every requirement that was applied."""
    requirements = target.select_requirements([*lines, *SLICER_REQUIREMENTS * target.in_slicer])
    while True:
        versions, dependencies = download_wheels(target, requirements)
        requirements |= dependencies
        parsed = list(map(Requirement, requirements))
        if all(canonicalize_name(requirement.name) in versions for requirement in parsed):
            return versions, parsed


def find_source_builds(
    target: Target, versions: dict[str, Version], requirements: list[Requirement], newest: dict[str, Version]
) -> Iterator[str]:
    """Yield each package that a plain `pip install` would compile: it prefers a newer source archive to a wheel."""
    for name, version in versions.items():
        if version < newest[name]:
            specifiers = (str(each.specifier) for each in requirements if canonicalize_name(each.name) == name)
            allowed = SpecifierSet(",".join([f">{version}", *specifiers]))
            if source_version := max(allowed.filter(list_source_versions(name, target.python)), default=None):
                yield f"{target}: pip would compile {name} {source_version}"


def main() -> None:
    extras = PROJECT["optional-dependencies"]["jpeg12"]
    targets = list_targets()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(partial(resolve_wheels, lines=[*PROJECT["dependencies"], *extras]), targets))
    newest = dict(sorted(item for versions, _ in results for item in versions.items()))
    problems = [
        problem
        for target, (versions, requirements) in zip(targets, results, strict=True)
        for problem in find_source_builds(target, versions, requirements, newest)
    ]
    if problems:
        sys.exit("\n".join(problems))
    print(f"All {len(targets)} targets install from wheels.")


if __name__ == "__main__":
    main()
