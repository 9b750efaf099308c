import pytest

# The browser's own fonts set the labels of an SVG, so only it can tell whether they fit.
LABELS = """() => {
    const page = document.documentElement.getBoundingClientRect();
    return [...document.querySelectorAll("text")].map(label => {
        const box = label.getBoundingClientRect();
        const across = Math.max(page.left - box.left, box.right - page.right);
        const beyond = Math.max(across, page.top - box.top - 2, box.bottom - page.bottom - 2);
        return [label.textContent, beyond];
    });
}"""


@pytest.mark.parametrize("width", [1200, 400])
def test_it_loads_whole_with_no_request_and_fits_the_window(browser, report, width):
    page, requests, complaints = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address := report.resolve().as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert not complaints
    assert page.evaluate("document.scripts.length") == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.locator("#conclusion p").count()
    assert set(
        page.evaluate("[...document.images].map(image => Boolean(image.naturalWidth && image.alt))")
    ) == {True}
    assert all(
        page.evaluate("[...document.links].map(link => Boolean(document.getElementById(link.hash.slice(1))))")
    )
    page.close()


def test_no_label_is_clipped(browser, report):
    page, clipped, figures = browser.new_page(), [], sorted(report.resolve().parent.glob("figures/*.svg"))
    for figure in figures:
        page.goto(figure.as_uri())
        clipped += [(figure.stem, text) for text, beyond in page.evaluate(LABELS) if beyond > 1]
    page.close()
    assert figures
    assert not clipped
