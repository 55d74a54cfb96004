"""What every page must do in a real browser."""

import base64
import io

from PIL import Image
from selenium.webdriver.support.wait import WebDriverWait

WIDTHS = (1280, 390)
_FAULTS = """
const root = document.documentElement, faults = [];
if (root.scrollWidth > root.clientWidth) faults.push("the page scrolls sideways");
for (const box of document.querySelectorAll(".scroll")) {
  const hides = box.scrollWidth > box.clientWidth + 1 || box.scrollHeight > box.clientHeight + 1;
  if (hides) faults.push(`hidden cells in ${box.previousElementSibling.textContent}`);
}
for (const cell of document.querySelectorAll("td, th")) {
  if (parseFloat(getComputedStyle(cell).fontSize) < 12) faults.push("tiny text");
}
for (const image of document.querySelectorAll("img[src]")) {
  if (!image.naturalWidth) faults.push(`no picture for ${image.alt}`);
}
return faults;
"""


def set_width(browser, width):
    size = {"width": width, "height": 900, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", size)


def faults(browser):
    """At each of the widths."""
    found = []
    for width in WIDTHS:
        set_width(browser, width)
        found += [f"{width}: {fault}" for fault in browser.execute_script(_FAULTS)]
    set_width(browser, WIDTHS[0])
    return found


def until(browser, script):
    return WebDriverWait(browser, 60, 0.02).until(lambda _: browser.execute_script(script))


def on_screen(browser):
    """The picture that the page of `label` shows."""
    until(browser, "return !busy")
    address = browser.execute_script(
        """const canvas = document.createElement("canvas");
        [canvas.width, canvas.height] = [picture.naturalWidth, picture.naturalHeight];
        canvas.getContext("2d").drawImage(picture, 0, 0);
        return canvas.toDataURL();"""
    )
    return Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2])))


def text_of(browser):
    return browser.find_element("tag name", "body").text
