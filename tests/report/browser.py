"""Helpers for the tests that drive the page in Chromium."""

import os
from contextlib import contextmanager
from pathlib import Path

HTML_MARKUP = '<a href="x">L</a></script><img src=x onerror=alert(1)>'
TIMEOUT_MS = 120_000
VIEWPORTS = {"desktop": {"width": 1280, "height": 900}, "phone": {"width": 375, "height": 800}}


def expect(locator):
    from playwright import sync_api

    sync_api.expect.set_options(timeout=TIMEOUT_MS)
    return sync_api.expect(locator)


@contextmanager
def open_page(browser, url, fragment="", expected_errors=(), **options):
    """Yield the rendered page. Any console error, dialog or request to another URL fails the test."""
    page = browser.new_page(**options)
    errors = []
    page.set_default_timeout(TIMEOUT_MS)
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("dialog", lambda dialog: (errors.append("alert"), dialog.dismiss()))
    page.on(
        "request",
        lambda request: request.url.startswith((url, "data:", "blob:")) or errors.append(request.url),
    )
    page.goto(url + fragment)
    try:
        page.wait_for_selector("body[data-drawn]")
        yield page
    finally:
        assert [error for error in errors if not any(text in error for text in expected_errors)] == []
    assert page.locator("main img, dialog img, svg a, a[href=x], a[href^=javascript]").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    page.close()


def wait_for_route(page):
    """Wait until the view of the current URL is rendered."""
    page.wait_for_function("document.body.dataset.route === location.hash")


def open_route(page, fragment):
    page.evaluate("fragment => { location.hash = fragment }", fragment)
    wait_for_route(page)


def get_bar_heights(page):
    return page.locator("#activity .plot").evaluate(
        "plot => plot.data.filter(trace => trace.type === 'bar').map(trace => trace.y)"
    )


def save_screenshots(page, name):
    """With PAGE_SCREENSHOTS set to a directory, save the page in both themes and widths, for review."""
    if not (directory := os.environ.get("PAGE_SCREENSHOTS")):
        return
    original_viewport = page.viewport_size
    for device, viewport in VIEWPORTS.items():
        page.set_viewport_size(viewport)
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.wait_for_timeout(1500)
            is_modal = page.locator("dialog").is_visible()
            page.screenshot(path=Path(directory, f"{name}-{device}-{scheme}.png"), full_page=not is_modal)
    page.set_viewport_size(original_viewport)
