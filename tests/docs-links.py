#!/usr/bin/env python3
"""Follows each link in a copy of the manual, to its file and its heading.

    docs-links.py FOLDER      a checkout, or an installed share/doc/rcgate
"""
import re
import sys
from pathlib import Path


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.M | re.S)


def anchors(page):
    """As GitHub makes them."""
    headings = re.findall(r"^#+ (.*)", prose(page), flags=re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """The file and the anchor of each link that is not a URL."""
    text = re.sub(r"`[^`]*`", "", prose(page))
    for name, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", text):
        yield (page.parent / name).resolve() if name else page, anchor


def faults(root):
    readme, pages = root / "README.md", sorted(root.glob("docs/*.md"))
    for page in [readme, root / "CHANGELOG.md", *pages]:
        for target, anchor in links(page):
            if not target.exists() or not target.is_relative_to(root):
                yield f"{page} links to {target}, which is not in {root}"
            elif anchor and anchor not in anchors(target):
                yield f"{page} links to #{anchor}, which is no heading of {target}"
    listed = {target for target, _ in links(readme)}
    yield from (f"{readme} does not list {page}" for page in pages if page not in listed)


sys.exit("\n".join(faults(Path(sys.argv[1]).resolve())) or None)
