"""What is promised to users, listed from the built product."""

import html
import json
import re
import subprocess
from pathlib import Path

from support import ROOT, run

CRATES = [f"ringtap-{name}" for name in ("writer", "reader", "trace", "export", "analysis")]


def _text(markup: str) -> str:
    plain = html.unescape(re.sub(r"<div[^>]*>|<summary.*?</summary>", " ", markup))
    return " ".join(plain.replace("ⓘ", "").split())


def rust_api() -> list[str]:
    """Each declaration and signature that rustdoc shows, but for what blanket impls add."""
    metadata = run(
        "cargo",
        "metadata",
        "--no-deps",
        "--format-version=1",
        "--manifest-path",
        ROOT / "Cargo.toml",
    )
    docs = Path(json.loads(metadata)["target_directory"], "doc")
    # The Python package has no pages. With it, the dependencies are those that `lint` has checked.
    packages = [f"--package={crate}" for crate in [*CRATES, "ringtap-python"]]
    features = "--features=ringtap-writer/metrics,ringtap-writer/tracing,ringtap-python/extension"
    subprocess.run(
        ["cargo", "doc", "--locked", "--no-deps", features, *packages], cwd=ROOT, check=True
    )
    lines = set()
    for crate in (docs / crate.replace("-", "_") for crate in CRATES):
        for link in re.findall(r'<li><a href="([^"#]+)"', (crate / "all.html").read_text()):
            page = re.split(
                'id="(?:blanket-implementations|implementors)"', (crate / link).read_text()
            )[0]
            shown = (
                r'<pre class="rust item-decl">(.*?)</pre>|<h[34] class="code-header">(.*?)</h[34]>'
            )
            owner = f"{crate.name}::" + re.sub(r"\w+\.(\w+)\.html", r"\1", link).replace("/", "::")
            for found in re.findall(shown, page, re.S):
                text = _text(re.sub(r"<(?!div|/?summary)[^>]*>", "", "".join(found)))
                is_noise = re.match(
                    r"(impl.*(Freeze|Unpin|UnwindSafe|Structural\w+) for|fn |type )", text
                )
                if not is_noise or "trait." in link:
                    lines.add(f"{owner}: {text}")
    return sorted(lines)


def flags(ringtap: Path, *command: str) -> list[str]:
    """Each command's usage, and each of its flags with its default."""
    text = run(ringtap, *command, "-h")
    name = " ".join(["ringtap", *command])
    lines = re.findall(r"^Usage: (.*)", text, re.M)
    for flag, about in re.findall(r"^ {2,6}(-\S+(?: \S+)*)(.*(?:\n {7,}.*)*)", text, re.M):
        defaults = re.findall(r"\[(?:default|possible values): [^]]*\]", " ".join(about.split()))
        lines.append(" ".join([name, flag, *defaults]))
    listed = text.partition("Commands:\n")[2].partition("\n\n")[0]
    for sub in re.findall(r"^  (?!help)(\S+)", listed, re.M):
        lines += flags(ringtap, *command, sub)
    return lines


def metrics(page: str) -> list[str]:
    """Each metric's type, and each series' labels without their values."""
    lines = (line for line in page.splitlines() if not line.startswith("# HELP"))
    return sorted(
        {
            line if line[0] == "#" else re.sub(r'="(?:[^"\\]|\\.)*"| \S+$', "", line)
            for line in lines
        }
    )
