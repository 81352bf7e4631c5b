"""The crates depend on each other as docs/architecture.md says, and the files it names exist."""

import json
import re
from pathlib import Path

from support import ROOT, run

PAGE = (ROOT / "docs/architecture.md").read_text()


def own_dependencies():
    """For each of our packages, the version that it requires of each of the others."""
    manifest = ROOT / "Cargo.toml"
    metadata = run(
        "cargo", "metadata", "--no-deps", "--format-version=1", "--manifest-path", manifest
    )
    packages = json.loads(metadata)["packages"]
    return {
        str(Path(package["manifest_path"]).parent.relative_to(ROOT)): {
            str(Path(it["path"]).relative_to(ROOT)): it["req"]
            for it in package["dependencies"]
            if "path" in it and it["kind"] != "dev"
        }
        for package in packages
    }


def test_dependencies_point_down_the_table_and_are_pinned():
    table = PAGE.partition("## The crates")[2].partition("\n## ")[0]
    layers = re.findall(r"^\| `([\w/]+)` \|", table, re.M)
    dependencies = own_dependencies()
    assert set(dependencies) - set(layers) == {"crates/ffi", "crates/python", "tests"}
    for place, crate in enumerate(layers):
        assert set(dependencies[crate]) <= set(layers[place + 1 :]), crate
    assert {it[0] for required in dependencies.values() for it in required.values()} == {"="}


def test_only_the_writer_and_the_reader_know_the_layout():
    dependencies = own_dependencies()
    users = {crate for crate, required in dependencies.items() if "crates/core" in required}
    assert users == {"crates/writer", "crates/reader", "tests"}
    for portable in ("crates/trace", "crates/export"):
        assert set(dependencies[portable]) == {"crates/model"}
    assert set(dependencies["crates/inject"]) == {"crates/writer"}
    assert set(dependencies["crates/writer"]) == {"crates/core", "crates/model"}


def test_the_files_that_the_page_names_exist():
    missing = []
    checked = 0
    for line in PAGE.splitlines():
        # A short name is relative to the source directory of the full path before it.
        source = ROOT
        for name in re.findall(r"`([\w/]+(?:\.rs|\.py|/))`", line):
            is_full = name.startswith(("crates/", "tools/"))
            if is_full:
                source = ROOT / name.partition("/src/")[0] / "src"
            checked += 1
            if not (ROOT / name if is_full else source / name).exists():
                missing.append(name)
    assert checked > 40 and missing == []
