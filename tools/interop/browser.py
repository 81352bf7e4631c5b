"""Opens a page in headless Chromium, and says what is wrong with it."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from support import PATIENCE

#: Without these, Chromium makes requests of its own.
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-sync"]

#: What the page is made of. Any other element or attribute must have come from a name.
ELEMENTS = """html head meta link title style body header nav main section article div span p a b i
h1 h2 h3 dl dt dd ul li small strong code pre bdi details summary figure figcaption
table tbody tr th td svg rect line polyline polygon text"""
ATTRIBUTES = """lang charset http-equiv content name rel href id class style open xmlns viewBox
x y x1 x2 y1 y2 dy width height points opacity fill stroke stroke-width
text-anchor font-family font-size"""

FIND_FOREIGN = """([elements, attributes]) => [...document.querySelectorAll("*")].flatMap(it => [
    ...(elements.includes(it.localName) ? [] : [`element: ${it.localName}`]),
    ...it.getAttributeNames().filter(a => !attributes.includes(a)).map(a => `attribute: ${a}`),
])"""

FIND_UNREADABLE = """() => {
    const found = [];
    for (const svg of document.querySelectorAll("svg")) {
        const outer = svg.getBoundingClientRect();
        const labels = [...svg.querySelectorAll("text")].filter(it => it.textContent.trim());
        const boxes = labels.map(it => it.getBoundingClientRect());
        boxes.forEach((box, place) => {
            const text = labels[place].textContent.trim();
            if (box.left < outer.left - 1 || box.right > outer.right + 1
                || box.top < outer.top - 1 || box.bottom > outer.bottom + 1)
                found.push(`clipped: ${text}`);
            if (boxes.slice(0, place).some(it => it.left + 1 < box.right && box.left + 1 < it.right
                && it.top + 2 < box.bottom && box.top + 2 < it.bottom))
                found.push(`overlapping: ${text}`);
        });
    }
    if (document.documentElement.scrollWidth > innerWidth) found.push("too wide");
    return found;
}"""


@dataclass
class Visit:
    problems: list[str]
    #: The words of each section, by its id.
    sections: dict[str, str]


@contextmanager
def chromium() -> Iterator[Browser]:
    """Starts the Chromium that is on PATH. Its sandbox does not work for root."""
    executable = shutil.which("chromium")
    assert executable, "chromium is not on PATH"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=executable, args=FLAGS, chromium_sandbox=os.geteuid() != 0
        )


def visit(browser: Browser, path: Path, screenshot: Path | None = None) -> Visit:
    """Opens a file. The browser is offline, so a request is only noted."""
    problems: list[str] = []
    with browser.new_context(offline=True, viewport={"width": 1200, "height": 900}) as context:
        page = context.new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("console", lambda message: problems.append(f"console: {message.text}"))
        page.on("pageerror", lambda error: problems.append(f"script: {error}"))
        page.on("request", lambda request: problems.append(f"request: {request.url}"))
        page.goto(path.as_uri())
        problems.remove(f"request: {path.as_uri()}")
        problems += page.evaluate(FIND_FOREIGN, [ELEMENTS.split(), ATTRIBUTES.split()])
        problems += page.evaluate(FIND_UNREADABLE)
        if screenshot:
            page.screenshot(path=screenshot, full_page=True)
        sections = page.eval_on_selector_all(
            "section", "all => all.map(it => [it.id, it.innerText])"
        )
    return Visit(problems, dict(sections))
