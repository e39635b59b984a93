"""The manual's pages, and the examples in them."""

import re
import subprocess
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/*.md"))]


class Example(NamedTuple):
    page: Path
    line: int
    language: str
    text: str
    #: The file that the line before it names, for a language that has no comments.
    caption: str | None = None

    @property
    def file(self):
        """The name that its first line gives it, if any."""
        named = re.match(r"(#|//) ([\w/-]+\.\w+)\b", self.text)
        return self.caption or (named and named[2])

    def __str__(self):
        return f"{self.page.name}:{self.line}"


def examples(*languages, pages=PAGES):
    return [
        Example(page, text.count("\n", 0, block.start(2)) + 1, *block.group(2, 3, 1))
        for page in pages
        for text in [page.read_text(encoding="utf-8")]
        for block in re.finditer(
            r"^(?:`([\w/.-]+)`:\n\n)?```(\w*)\n(.*?)^```$", text, re.DOTALL | re.MULTILINE
        )
        if block[2] in languages or not languages
    ]


def save_files(page, folder):
    """Write each example of the page that names a file."""
    for example in examples(pages=[page]):
        if example.file:
            (folder / example.file).parent.mkdir(parents=True, exist_ok=True)
            (folder / example.file).write_text(example.text, encoding="utf-8")


def make_tokens(folder):
    """Run the steps of platforms.md up to Docker's, with a strict umask. Returns the files."""
    [steps] = [e.text for e in examples(pages=[ROOT / "docs/platforms.md"]) if "openssl" in e.text]
    (folder / "deploy").mkdir(exist_ok=True)
    subprocess.run(["sh", "-ec", steps.partition("docker")[0]], cwd=folder, umask=0o77, check=True)
    return sorted((folder / "deploy/secrets").iterdir())
