"""The tutorial and the report in headless Chromium and Firefox."""

import functools
import itertools
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

import proxymix as pxm
from proxymix._report.tutorial import read_states, write_tutorial
from tests.extras import browsers
from tests.helpers import report_fits as fits

STATES = read_states()
DESKTOP, PHONE = 1280, 390
HEIGHT = 740


class Page:
    """Queries and input for the page that a driver has open."""

    def __init__(self, driver):
        self.driver = driver

    def evaluate(self, expression, *arguments):
        return self.driver.execute_script(f"return {expression}", *arguments)

    def get_data(self):
        return json.loads(self.get_texts("#data")[0])

    def map_elements(self, selector, expression):
        """Return `expression` for each matching `node`."""
        nodes = "[...document.querySelectorAll(arguments[0])]"
        return self.evaluate(f"{nodes}.map((node) => {expression})", selector)

    def get_texts(self, selector):
        return self.map_elements(selector, "node.textContent")

    def get_boxes(self, selector):
        """Return (left, top, right, bottom) for each matching element."""
        boxes = self.map_elements(selector, "node.getBoundingClientRect().toJSON()")
        return np.array(
            [[box[side] for side in ("left", "top", "right", "bottom")] for box in boxes]
        )

    def get_posterior_moments(self):
        return np.array([text.split(" ± ") for text in self.get_texts(".cards .after")], float)

    def compute_density_curve(self, axis):
        marginal = self.evaluate(
            "getMarginal(...arguments)", self.get_data()["mixture"], axis["coordinate"]
        )
        return np.transpose(self.evaluate("computeDensityCurve(...arguments)", marginal, axis))

    def is_visible(self, selector):
        return any(self.map_elements(selector, "node.checkVisibility()"))

    def click(self, selector):
        self.map_elements(selector, "node.click()")

    def set_inputs(self, **values):
        """Set each named control in turn, as a user would."""
        self.driver.execute_script(
            """for (const [name, value] of arguments[0]) {
              const node = document.querySelector(`[name=${name}]`);
              node[name === "parameter" ? "selectedIndex" : "value"] = value;
              node.dispatchEvent(new Event("input", { bubbles: true }));
            }""",
            [[name, str(value)] for name, value in values.items()],
        )

    def press_key(self, key):
        ActionChains(self.driver).send_keys(key).perform()


@pytest.fixture(scope="module", params=["chromium", "firefox"])
def browser(request):
    """Yield a driver, and the list that collects its console messages and script errors."""
    with getattr(browsers, f"start_{request.param}")() as driver:
        driver.set_script_timeout(300)  # One script steps through all the frames of a scenario.
        errors = []
        driver.script.add_console_message_handler(errors.append)
        driver.script.add_javascript_error_handler(errors.append)
        yield driver, errors


@pytest.fixture(scope="module")
def write_page(tmp_path_factory):
    @functools.cache
    def write(make_fit):
        path = tmp_path_factory.mktemp("page") / "page.html"
        if make_fit is None:
            write_tutorial(path)
        else:
            samples = fits.make_table() if make_fit is fits.fit_table else None
            pxm.report(make_fit(), path, title=fits.MARKUP_NAMES[0], samples=samples)
        return path

    return write


@pytest.fixture
def open_page(browser, write_page):
    """Open a fit's report, or the tutorial. After the test, check that the page is intact."""
    driver, errors = browser
    page = Page(driver)

    def open_at(make_fit=None, width=DESKTOP):
        browsers.set_viewport(driver, width, HEIGHT)
        driver.get("about:blank")  # A reload would restore the scroll position.
        driver.get(write_page(make_fit).as_uri())
        return page

    errors.clear()
    yield open_at
    assert not page.get_texts(".plot:not(:has(path))")
    assert not page.evaluate(
        "/NaN|undefined|Infinity/.test(document.querySelector('main').innerHTML)"
    )
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    assert not page.evaluate("performance.getEntriesByType('resource').length")
    assert not errors


def assert_disjoint(boxes):
    for first, second in itertools.combinations(boxes, 2):
        overlap = np.minimum(first[2:], second[2:]) - np.maximum(first[:2], second[:2])
        assert overlap.min() < 1


@pytest.mark.parametrize("name", STATES)
def test_every_frame_shows_its_stored_numbers(open_page, name):
    frames = STATES[name]["frames"]
    displayed = open_page().evaluate(
        """arguments[1].map((inputs) => {
          const section = document.getElementById(arguments[0]);
          const form = section.querySelector("form");
          for (const [name, value] of Object.entries(inputs)) form.elements[name].value = value;
          form.dispatchEvent(new Event("input"));
          const nodes = [...section.querySelectorAll("[data-show]")];
          return Object.fromEntries(nodes.map((node) => [node.dataset.show, node.textContent]));
        })""",
        name,
        [frame["inputs"] for frame in frames],
    )
    for frame, texts in zip(frames, displayed, strict=True):
        assert frame["readouts"].items() <= texts.items()
        assert texts["output"] == "\n".join([*frame["warnings"], frame["output"]])
        assert texts["code"].startswith(STATES[name]["setup"])
        compile(texts["code"], name, "exec")


def test_tutorial_works_by_keyboard(open_page):
    page, changed = open_page(), []
    assert not page.is_visible("math, .code")
    for _ in range(24):
        page.press_key(Keys.TAB)
        kind, name = page.evaluate("[document.activeElement.type, document.activeElement.name]")
        if kind in ("range", "radio", "checkbox"):
            before = page.map_elements("main", "node.innerText")
            page.press_key((Keys.SPACE if kind == "checkbox" else Keys.ARROW_RIGHT) + Keys.ENTER)
            assert page.map_elements("main", "node.innerText") != before
            changed.append(name)
        if name == "tail":
            break
    assert changed == ["depth", "", "k", "y", "sigma", "k", "width", "tail"]
    assert page.is_visible("#banana [data-show=reverse]")


def test_formulas_are_typeset(open_page):
    page = open_page(width=PHONE)
    page.click("[value=technical], #show-code")
    numerators, denominators = (page.get_boxes(f"mfrac > :nth-child({i})") for i in (1, 2))
    assert (numerators[:, 3] <= denominators[:, 1]).all()
    assert (numerators[:, 2] > numerators[:, 0]).all()


def test_guided_warning_has_no_technical_terms(open_page):
    page = open_page()

    def get_warning():
        return page.map_elements("[data-part=warning]", "node.innerText.trim()")[0]

    assert get_warning().startswith("Warning: a few draws")
    assert "Pareto" not in page.map_elements("#evidence", "node.innerText")[0]
    page.click("[value=technical]")
    assert get_warning().startswith("HeavyTailWarning")
    page.set_inputs(width=1)
    assert get_warning().startswith("No warning")


@pytest.mark.parametrize(("section", "part"), [("banana", "plane"), ("compress", "mixture")])
def test_phone_shows_plot_and_its_kl_together(open_page, section, part):
    page, plot = open_page(width=PHONE), f"#{section} [data-part={part}]"
    page.map_elements(plot, "node.scrollIntoView({ block: 'end' })")
    boxes = page.get_boxes(f".toolbar, #{section} [data-show=forward], {plot}")
    assert (boxes[:, 1] >= 0).all()
    assert (boxes[:, 3] <= HEIGHT + 1).all()
    assert_disjoint(boxes)


def test_page_follows_colour_scheme(open_page):
    page = open_page(fits.fit_banana)
    is_dark = page.evaluate("matchMedia('(prefers-color-scheme: dark)').matches")
    assert is_dark == (page.driver.name == "firefox")
    for key, expected in [("color", is_dark), ("backgroundColor", not is_dark)]:
        colour = page.evaluate(f"getComputedStyle(document.body).{key}")
        assert sum(map(int, colour[4:-1].split(","))) / 765 == pytest.approx(int(expected), abs=0.2)


def test_plots_are_redrawn_on_resize(open_page):
    page = open_page(fits.fit_banana)
    browsers.set_viewport(page.driver, PHONE, HEIGHT)
    page.driver.execute_async_script("requestAnimationFrame(() => setTimeout(arguments[0]))")
    assert max(page.map_elements(".plot > svg", "node.viewBox.baseVal.width")) < PHONE


@pytest.mark.parametrize("make_fit", [fits.make_long_name_fit, fits.make_large_fit])
def test_conditioning_of_plain_mixture_agrees_with_python(open_page, make_fit):
    page, prior = open_page(make_fit), make_fit().mixture
    sds, others = np.sqrt(prior.cov().diagonal()), [0, *range(2, prior.dim)]
    for score, relative_noise in [(0.7, 0.3), (-1.5, 0.0), (9.0, 2.0)]:
        value, noise = prior.mean()[1] + score * sds[1], relative_noise * sds[1]
        if noise:
            update = prior.observe(np.eye(prior.dim)[1], value, noise**2)
            posterior, log_z = update.mixture.marginal(others), update.log_z
        else:
            posterior, log_z = prior.condition(1, value), prior.marginal(1).logpdf(value)
        page.set_inputs(parameter=1, value=value, noise=noise)
        expected = np.c_[posterior.mean(), np.sqrt(posterior.cov().diagonal())]
        errors = np.abs(page.get_posterior_moments()[others] - expected)
        assert (errors <= 0.0051 * sds[others, None]).all()
        assert float(page.get_texts("[name=logZ]")[0]) == pytest.approx(log_z, abs=6e-4)
        assert score < 5 or page.is_visible(".status .far")


def test_maps_agree_with_python(open_page):
    page, z = open_page(fits.make_transformed_fit), np.linspace(-10, 10, 41) + 0.1
    maps = fits.make_transformed_fit().transformed_mixture.maps
    for expected, encoded in zip(maps, page.get_data()["maps"], strict=True):
        x = page.evaluate("arguments[1].map((z) => invertMap(arguments[0], z))", encoded, list(z))
        assert_allclose(x, expected.inverse(z), rtol=1e-9)
        rows = page.evaluate("arguments[1].map((x) => applyMap(arguments[0], x))", encoded, x)
        actual = [[row["z"], np.log(row["slope"])] for row in rows]
        assert_allclose(np.transpose(actual), expected.forward(np.array(x)), atol=1e-7)


@pytest.mark.parametrize("make_fit", [fits.make_transformed_fit, fits.fit_table])
def test_conditioning_of_transformed_mixture_agrees_with_python(open_page, make_fit):
    page, t = open_page(make_fit), make_fit().transformed_mixture
    sds, x = np.sqrt(t.cov().diagonal()), t.sample(500_000, rng=0)
    for j, level in [(0, 0.02), (1, 0.6), (2, 0.95)]:
        value, noise = t.marginal(j).quantile(level), sds[j] / 2
        page.set_inputs(parameter=j, value=value, noise=0)
        conditional = t.condition(j, value)
        expected = np.c_[conditional.mean(), np.sqrt(conditional.cov().diagonal())]
        errors = np.abs(np.delete(page.get_posterior_moments(), j, axis=0) - expected)
        assert (errors <= 0.006 * np.delete(sds, j)[:, None]).all()
        log_z = float(page.get_texts("[name=logZ]")[0])
        assert log_z == pytest.approx(t.marginal(j).logpdf(value), abs=6e-4)

        page.set_inputs(noise=noise)
        weights = stats.norm.pdf(x[:, j], value, noise)
        mean = np.average(x, axis=0, weights=weights)
        expected = np.c_[mean, np.sqrt(np.average((x - mean) ** 2, axis=0, weights=weights))]
        assert (np.abs(page.get_posterior_moments() - expected) <= 0.02 * sds[:, None]).all()
        log_z = float(page.get_texts("[name=logZ]")[0])
        assert log_z == pytest.approx(np.log(weights.mean()), abs=0.015)


@pytest.mark.parametrize("noise", [0, 0.3, 100])
def test_conditioning_on_angle_is_periodic_and_matches_quadrature(open_page, noise):
    page, phi = open_page(fits.fit_angle), np.linspace(-np.pi, np.pi, 20_001)
    page.set_inputs(noise=noise, value=6.25)
    moments = page.get_posterior_moments()
    page.set_inputs(value=6.25 - 2 * np.pi)
    assert_allclose(page.get_posterior_moments(), moments)
    assert not page.is_visible(".status span")
    weights = stats.vonmises.pdf(phi, 8, 0.1) * stats.norm.pdf(phi, -0.033, noise or 1e-3)
    phi_mean, b_mean = np.average([phi, 3 * np.sin(phi)], axis=1, weights=weights)
    phi_sd = np.sqrt(np.average((phi - phi_mean) ** 2, weights=weights))
    assert_allclose(moments[0], [phi_mean, phi_sd], atol=0.025)
    assert moments[1, 0] == pytest.approx(b_mean, abs=0.15)


def test_tail_warning_follows_density_near_bound(open_page):
    page = open_page(fits.fit_eight_schools)
    for tau, expected in [(0, []), (0.02, []), (5, []), (15, ["far"]), (-1, ["outside"])]:
        page.set_inputs(noise=0, value=tau)
        classes = page.map_elements(".status span", "node.checkVisibility() && node.className")
        assert list(filter(None, classes)) == expected


def test_curve_has_true_density_at_bounds(open_page):
    page = open_page(fits.fit_truncated_exponential)
    x, density = page.compute_density_curve(page.get_data()["views"]["mixture"][0])
    assert_allclose(density, stats.truncexpon.pdf(x, 1), rtol=0.08)


def test_curves_and_contours_agree_with_python(open_page):
    page, mixture = open_page(fits.fit_banana), fits.fit_banana().mixture
    x, density = page.compute_density_curve({"coordinate": 1, "range": [-4, 6]})
    assert_allclose(density, mixture.marginal(1).pdf(x), rtol=1e-10, atol=1e-8)
    loops = page.driver.execute_script(
        """const grid = computeDensityGrid(...arguments);
        const levels = computeContourLevels(grid, [0.95, 0.5]);
        return levels.map((level) => traceContours(grid, level).flat());""",
        page.get_data()["mixture"],
        {"coordinate": 1, "range": [-5, 9]},
        {"coordinate": 0, "range": [-5, 5]},
    )
    sampled = stats.ecdf(mixture.logpdf(mixture.sample(20_000, rng=0)))
    for probability, points in zip((0.95, 0.5), loops, strict=True):
        enclosed = sampled.sf.evaluate(mixture.logpdf(np.fliplr(points)))
        assert_allclose(enclosed, probability, atol=0.03)


def test_report_works_by_keyboard(open_page):
    page = open_page(fits.fit_banana)
    page.map_elements("[name=parameter]", "node.focus()")
    for key in (Keys.ARROW_DOWN, Keys.ARROW_UP, Keys.HOME, Keys.ARROW_UP, Keys.END):
        before = page.get_texts(".cards")
        page.press_key(key + Keys.TAB)
        assert page.get_texts(".cards") != before


def test_typed_noise_is_kept_when_parameter_changes(open_page):
    page = open_page(fits.fit_table)
    noise = page.driver.find_element(By.NAME, "noise")
    page.set_inputs(parameter=2)
    assert float(noise.get_property("value")) > 1e6
    noise.clear()
    noise.send_keys("0")
    page.set_inputs(parameter=1)
    assert noise.get_property("value") == "0"


def test_invalid_observation_shows_message(open_page):
    page = open_page(fits.fit_banana)
    for name, text in [("noise", "-1"), ("value", ""), ("value", "1e300")]:
        page.set_inputs(**{name: text})
        assert page.is_visible(".status .invalid")
        page.set_inputs(**{name: 1})
        assert not page.is_visible(".status .invalid")


def test_names_are_shown_as_text(open_page):
    page = open_page(fits.fit_banana)
    for selector in ("#parameters tbody th", ".choices label", "option", ".cards figcaption"):
        assert tuple(page.get_texts(selector)) == fits.MARKUP_NAMES
    assert fits.MARKUP_NAMES[0] in page.get_texts("#corner text")
    assert page.driver.title == page.get_texts("h1")[0] == fits.MARKUP_NAMES[0]


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_long_names_are_complete_and_labels_do_not_overlap(open_page, width):
    page, names = open_page(fits.make_long_name_fit, width), fits.make_long_name_fit().mixture.names
    page.click(".choices :nth-child(-n + 8) input:not(:checked)")
    assert set(page.get_texts("#corner .title")) == set(names[:8])
    assert_disjoint(page.get_boxes("#corner text"))
    overflowing = "node.scrollWidth > node.clientWidth"
    assert not any(page.map_elements(".cards figcaption, #parameters .card", overflowing))
    menu_width = page.map_elements("select", "node.clientWidth")[0]
    page.map_elements("select", "node.style.maxWidth = 'none'")
    assert page.map_elements("select", "node.clientWidth") == [menu_width]


@pytest.mark.parametrize("width", [DESKTOP, PHONE])
def test_numbers_keep_their_digits_and_are_not_clipped(open_page, width):
    page = open_page(fits.make_extreme_scale_fit, width)
    assert page.get_texts(".cards .before")[:3] == [
        "2459000.12499 ± 0.00100",
        "3.52474859012 ± 4.00e-9",
        "3.96e-9 ± 1.00e-9",
    ]
    assert set(page.map_elements(".cards span", "node.getClientRects().length")) == {1}
    assert page.map_elements("[name=value]", "node.value") == ["2459000.12599"]
    assert page.map_elements("[name=value]", "node.scrollWidth <= node.clientWidth") == [True]
    assert {"30", "-2"} <= set(page.get_texts(".cards text"))
    labels = page.get_boxes(".cards text")
    plots = page.map_elements(".cards text", "node.closest('svg').getBoundingClientRect().toJSON()")
    for (left, _, right, _), plot in zip(labels, plots, strict=True):
        assert plot["left"] - 1 < left < right < plot["right"] + 1
    assert_disjoint(page.get_boxes("#corner text"))


def test_corner_plot_shows_one_to_eight_parameters(open_page):
    page = open_page(fits.make_large_fit)
    page.click(".choices :nth-last-child(-n + 3) input")
    assert [len(page.get_texts(each)) for each in ("#corner .panel", ":disabled")] == [36, 22]
    page.click(".choices :checked")
    assert [len(page.get_texts(each)) for each in ("#corner .panel", ":disabled")] == [1, 1]


def test_outputs_are_shown_without_mixture(open_page):
    page = open_page(fits.fit_with_outputs)
    assert len(page.get_texts("#corner .contour")) == 2
    page.click("[name=view][value=draws]")
    assert page.get_texts(".choices label") == ["mu", "tau", "zero"]
    assert [len(page.get_texts(f"#corner svg .{each}")) for each in ("dots", "mixture")] == [3, 0]


@pytest.mark.parametrize(
    "make_fit",
    [
        fits.fit_with_exhausted_budget,
        fits.fit_truncated_exponential,
        fits.fit_angle,
        fits.fit_table,
        fits.fit_constant_column,
    ],
)
def test_slider_limits_give_finite_results(open_page, make_fit):
    page = open_page(make_fit, PHONE)
    for index in range(make_fit().mixture.dim):
        page.set_inputs(parameter=index)
        for name, limit in [("noise", 0), ("value", 0), ("value", 1), ("noise", 1)]:
            page.set_inputs(**{f"{name}Slider": limit})
            assert np.isfinite(page.get_posterior_moments()).all()
            assert not page.is_visible(".status :is(.invalid, .outside)")
