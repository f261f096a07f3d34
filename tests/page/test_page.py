"""The page of 'regroup report --html' in Chromium. 'deploy/bootstrap test-page' runs these."""

import json
import shutil

import pytest
from harness.losses import GROUP_FAILED, HOSTILE, History, fleet
from harness.processes import BUILD, PATIENCE
from playwright.sync_api import sync_playwright

SCREENSHOTS = BUILD / "page-screenshots"


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    assert program, "needs chromium"
    with sync_playwright() as playwright:
        # The browser's own services find no host either.
        yield playwright.chromium.launch(
            executable_path=program, args=["--host-resolver-rules=MAP * ~NOTFOUND"]
        )


@pytest.fixture
def visit(lab, ask, browser):
    """Opens a history's page, and gives it with the JSON report. It may load and raise nothing."""
    path = lab.folder / "report.html"
    contexts, surprises = [], []

    def call(history, *words, **options):
        with path.open("w") as file:
            assert ask(["report", "--html", *words], *history.pages(), stdout=file).returncode == 0
        contexts.append(browser.new_context(**options))
        page = contexts[-1].new_page()
        page.set_default_timeout(PATIENCE * 1000)
        page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request.url))
        page.on("console", lambda message: surprises.append(message.text))
        page.on("pageerror", lambda error: surprises.append(error))
        page.on("dialog", lambda dialog: (surprises.append(dialog.message), dialog.dismiss()))
        page.goto(path.as_uri())
        return page, json.loads(ask(["report", "--json", *words], *history.pages()).stdout)

    yield call
    for context in contexts:
        context.close()
    assert surprises == []


def rows(page, section):
    return [
        " ".join(text.split()) for text in page.locator(f"{section} tbody tr:first-child").all_inner_texts()
    ]


def listed(page):
    return [" ".join(text.split()) for text in page.locator("summary").all_inner_texts()]


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def test_it_shows_the_sums_and_leads_to_the_evidence(visit):
    history = History()
    history.outage(0, "a", "hung", evidence="state D", noticing=8, rebuilding=2)
    history.outage(100, "b", waiting=5)
    history.outage(200, "a", waiting=5)
    history.outage(300, "c", "drained", rebuilding=1)
    history.depart(400, ["d"])
    page, _ = visit(history)
    assert page.locator("#figures b").all_inner_texts() == ["80.0 GPU-s", "4", "1", "4.0 GPU-s"]
    assert "cause was died (50%), and the costliest node a (75%)." in page.inner_text("#verdict")
    assert "1 failure that the daemon has not measured" in page.inner_text("#notes")
    assert rows(page, "#by-node") == ["a 2 60.0 GPU-s 75%", "b 1 20.0 GPU-s 25%", "d 1 0.0 GPU-ms 0%"]
    assert rows(page, "#by-job") == ["job 4 80.0 GPU-s 100%"]
    assert [row.split()[0] for row in rows(page, "#by-cause") + rows(page, "#planned")] == [
        "died",
        "hung",
        "drained",
    ]
    assert rows(page, "#by-phase")[0].endswith("32.0 GPU-s 40%")
    assert "2 faults in 1 job" in page.inner_text(".offender")
    heights = page.locator("#bars i").evaluate_all(
        "bars => bars.map(bar => bar.offsetHeight).filter(Boolean)"
    )
    assert heights == pytest.approx([heights[0], heights[0] / 2, heights[0] / 2], abs=1)

    assert len(listed(page)) == 5 and listed(page)[0] == "2031-05-17 12:06:40 job died on d not measured"
    page.select_option("#kind", "planned")
    assert listed(page) == ["2031-05-17 12:05:00 job planned, drained on c 4.0 GPU-s"]
    page.click(".offender button")
    assert len(listed(page)) == 2
    page.select_option("#order", "costliest")
    page.locator("summary").first.press("Enter")
    story = page.inner_text("details[open]")
    assert "4 members lost 10.0 s: noticing 8.0 s, rebuilding 2.0 s" in story and "hung: state D" in story
    page.click("#selection")
    page.fill("#search", "STATE d")
    assert page.inner_text("#matches") == "1 of 5 incidents"


@pytest.mark.parametrize("scripts", [True, False])
def test_users_text_stays_text(visit, scripts):
    job, node, evidence, reason = (f"{name}{HOSTILE}" for name in ("job", "node", "evidence", "reason"))
    history = History()
    for start in 0, 100:
        history.outage(start, node, job=job, evidence=evidence, waiting=5)
    history.add(GROUP_FAILED, 200, job, more={11: reason + "x" * 400})
    page, _ = visit(history, java_script_enabled=scripts, viewport={"width": 360, "height": 700})
    assert page.locator("img").count() == 0 and page.locator("script").count() == 2
    assert page.is_visible("main") == scripts and page.is_visible("#plain") != scripts
    if not scripts:
        text = page.inner_text("#plain")
        assert "40.0 GPU-s" in text and all(
            each.replace("\033", "?") in text for each in (job, node, evidence)
        )
        return
    for summary in page.locator("summary").all():
        summary.click()
    for place, texts in {
        "#verdict": [node],
        "#lanes": [node],
        "#offenders": [node, evidence],
        "#by-node": [node],
        "#by-job": [job],
        "#list": [job, node, evidence, reason],
    }.items():
        assert all(text in page.inner_text(place) for text in texts), place
    page.locator("#by-job button").first.click()
    assert job in page.inner_text("#selection") and not overflows(page)


@pytest.mark.parametrize("outages, nodes", [(2500, 4000), (10000, 64)])
def test_it_stays_usable_with_many_events(visit, outages, nodes):
    """What a browser has to lay out stays bounded, and yet any one incident can be found."""
    history = fleet(outages, nodes)
    history.outage(-100, "needle", evidence="one of a kind", waiting=1)
    assert len(history.events) >= 10000
    page, report = visit(history)
    assert page.inner_text("#matches") == f"{outages + 1:,} incidents"
    assert page.locator("#figures b").nth(1).inner_text() == f"{report['failures']['count']:,}"
    assert page.locator("*").count() < 2000
    page.click("#list .more")
    assert len(listed(page)) == 220
    page.locator("#search").press_sequentially("one of a")
    assert len(listed(page)) == 1 and "died on needle" in listed(page)[0]
    worst = report["offenders"][0]
    page.locator(".offender button").first.click()
    on_it = sum(each["node"] == worst["node"] for each in report["timeline"])
    assert page.inner_text("#matches").startswith(f"{on_it:,} of") and page.locator("*").count() < 2000


# The lowest ratio of WCAG's, between any text and what lies behind it.
WORST_CONTRAST = """() => {
  const channels = (colour) => colour.match(/[\\d.]+/g).map(Number);
  const linear = (value) => value <= 10 ? value / 255 / 12.92 : ((value / 255 + 0.055) / 1.055) ** 2.4;
  const weights = [0.2126, 0.7152, 0.0722];
  const light = (colour) => weights.reduce((sum, w, i) => sum + w * linear(channels(colour)[i]), 0.05);
  const behind = (element) => {
    const colour = getComputedStyle(element).backgroundColor;
    return channels(colour)[3] === 0 ? behind(element.parentElement) : colour;
  };
  const ratios = [...document.querySelectorAll("main *")]
    .filter((element) => [...element.childNodes].some((child) => child.nodeValue?.trim()))
    .map((element) => light(getComputedStyle(element).color) / light(behind(element)));
  return [Math.min(...ratios.map((ratio) => Math.max(ratio, 1 / ratio))), light(behind(document.body))];
}"""


@pytest.mark.parametrize("width", [320, 1280])
@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_is_legible(visit, scheme, width):
    options = {"color_scheme": scheme, "viewport": {"width": width, "height": 800}}
    page, _ = visit(fleet(70), "--since", "2031-05-17T00:00Z", **options)
    page.locator("summary").first.click()
    page.screenshot(path=SCREENSHOTS / f"{scheme}-{width}.png", full_page=True)
    contrast, background = page.evaluate(WORST_CONTRAST)
    assert contrast >= 4.5 and (background < 0.5) == (scheme == "dark") and not overflows(page)


def test_a_history_without_failures(visit):
    page, _ = visit(History())
    assert page.inner_text("#verdict") == "No failure is on record for this period."
    assert page.locator("section:visible").count() == 0 and "NaN" not in page.inner_text("main")
