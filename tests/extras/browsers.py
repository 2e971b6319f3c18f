"""Headless Chromium and Firefox under Selenium, with name resolution disabled."""

import shutil

from selenium import webdriver


class GeckodriverService(webdriver.FirefoxService):
    def send_remote_shutdown_command(self):
        """geckodriver has no such endpoint, and Selenium leaves the error response unclosed."""


def find_program(name):
    path = shutil.which(name)
    assert path, f"The page tests need `{name}` on PATH; see docs/report.md."
    return path


def start_chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = find_program("chromium"), True
    for flag in ("headless", "no-sandbox", "disable-gpu", "disable-dev-shm-usage"):
        options.add_argument(f"--{flag}")
    options.add_argument("--host-resolver-rules=MAP * ~NOTFOUND")
    return webdriver.Chrome(options, webdriver.ChromeService(find_program("chromedriver")))


def start_firefox():
    """Return a Firefox that prefers the dark colour scheme, so that the tests cover both."""
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = find_program("firefox-esr"), True
    options.add_argument("--headless")
    options.set_preference("network.dns.disabled", True)
    options.set_preference("layout.css.prefers-color-scheme.content-override", 0)
    return webdriver.Firefox(options, GeckodriverService(find_program("geckodriver")))


def set_viewport(driver, width, height):
    viewport = {"width": width, "height": height}
    driver.browsing_context.set_viewport(context=driver.current_window_handle, viewport=viewport)
