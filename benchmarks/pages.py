"""The response time of a report's controls, at 30 parameters and 50 components.

Run `python -m benchmarks.pages`, with `chromium` and `chromedriver` on PATH. Each time is the CPU
time of the page's thread for one change of a control: script, layout and painting, with no GPU.
"""

import tempfile
from pathlib import Path

import numpy as np

import proxymix as pxm
from tests.extras.browsers import set_viewport, start_chromium

DIM, N_COMPONENTS, N_REPEATS = 30, 50, 40
CHANGES = {
    "move the observation": ("[name=valueSlider]", "node.value = (i + 0.5) / repeats"),
    "add or drop a sixth corner axis": (".choices :nth-child(6) input", "node.checked ^= true"),
}
SCRIPT = """const [node, repeats] = [document.querySelector(arguments[0]), arguments[1]];
node.scrollIntoView();
for (let i = 0; i < repeats; i++) {
  CHANGE;
  node.dispatchEvent(new Event("input", { bubbles: true }));
  await new Promise(requestAnimationFrame);
}"""


def write_report(path):
    rng = np.random.default_rng(0)
    factors = rng.normal(size=(N_COMPONENTS, DIM, DIM)) / np.sqrt(DIM)
    covariances = factors @ factors.mT + 0.3 * np.eye(DIM)
    g = pxm.GaussianMixture(
        np.full(N_COMPONENTS, 1 / N_COMPONENTS), rng.normal(size=(N_COMPONENTS, DIM)), covariances
    )
    fit = pxm.SampleFit(g, True, (), "full", 5000, 0, 0.0, 0.0, ())
    pxm.report(fit, path, samples=g.sample(5000, rng))


def get_thread_seconds(driver):
    metrics = driver.execute_cdp_cmd("Performance.getMetrics", {})["metrics"]
    return next(each["value"] for each in metrics if each["name"] == "ThreadTime")


def main():
    with tempfile.TemporaryDirectory() as directory, start_chromium() as driver:
        path = Path(directory, "fit.html")
        write_report(path)
        print(f"file: {path.stat().st_size / 1000:.0f} kB")
        driver.set_script_timeout(300)
        set_viewport(driver, 1280, 720)
        driver.get(path.as_uri())
        driver.execute_cdp_cmd("Performance.enable", {})
        for name, (selector, change) in CHANGES.items():
            start = get_thread_seconds(driver)
            driver.execute_script(SCRIPT.replace("CHANGE", change), selector, N_REPEATS)
            print(f"{name}: {1000 * (get_thread_seconds(driver) - start) / N_REPEATS:.0f} ms")


if __name__ == "__main__":
    main()
