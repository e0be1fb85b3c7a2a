"""Print constraints that hold each dependency in pyproject.toml at its lower bound."""

import re
import tomllib
from pathlib import Path

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
FOR_DEVELOPERS = ("test", "dev", "docs")
FOR_EVERYTHING = {"av": "18"}  # an older one only reads, which is tested in LeRobot's environment
REQUIREMENT = re.compile(r"([\w.-]+)(?:\[.*\])?(?:>=([\w.]+))?.*")


def lowest_versions():
    extras = PROJECT["optional-dependencies"]
    requirements = [each for name in extras if name not in FOR_DEVELOPERS for each in extras[name]]
    for requirement in (*PROJECT["dependencies"], *requirements):
        name, version = REQUIREMENT.fullmatch(requirement).groups()
        if name != PROJECT["name"]:
            assert version, f"{requirement} needs a lower bound, as in {name}>=1.0"
            yield f"{name}=={FOR_EVERYTHING.get(name, version)}"


if __name__ == "__main__":
    print(*sorted(set(lowest_versions())), sep="\n")
