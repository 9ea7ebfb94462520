"""The page of `gramlens review`, as a reader uses it in a real browser."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

LLAMA = Path(__file__).parents[1] / "data/models/llama"
# A wait this long is a hang, however busy the machine.
PATIENCE = 120
MARKUP = "</script><img src=x onerror=\"document.title='run'\"><!-- {{ 7*7 }} &amp;"


def gramlens(*words):
    command = [os.environ["GRAMLENS"], *map(str, words)]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


class Page:
    def __init__(self, browser, folder):
        self.browser, self.folder = browser, folder

    def open(self, records):
        (self.folder / "logs.jsonl").write_text("".join(json.dumps(it) + "\n" for it in records))
        gramlens("review", self.folder / "logs.jsonl", "-o", self.folder / "page.html")
        self.reload()

    def reload(self):
        self.browser.get((self.folder / "page.html").as_uri())
        self.wait(lambda: self.all("article"))

    def wait(self, holds):
        WebDriverWait(self.browser, PATIENCE, 0.05).until(lambda _: holds())

    def all(self, selector):
        return self.browser.find_elements(By.CSS_SELECTOR, selector)

    def one(self, selector):
        return self.all(selector)[0]

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map(it => it.textContent)"
        return self.browser.execute_script(script, selector)

    def press(self, keys):
        webdriver.ActionChains(self.browser).send_keys(keys).perform()

    def save(self):
        self.one("#save").click()
        path = self.folder / "logs.marked.jsonl"
        self.wait(lambda: path.exists() and path.stat().st_size)
        return path


@pytest.fixture
def page(tmp_path):
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium")
    # Containers run as root, where Chromium's own sandbox cannot start.
    for argument in ("headless", "no-sandbox", "disable-background-networking"):
        options.add_argument(f"--{argument}")
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path)})
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    service = webdriver.ChromeService(shutil.which("chromedriver"))
    with webdriver.Chrome(options, service) as browser:
        browser.set_network_conditions(offline=True, latency=0, throughput=0)
        yield Page(browser, tmp_path)
        # A blocked request or script would be logged too.
        assert [it for it in browser.get_log("browser") if it["level"] == "SEVERE"] == []


def shaded(words, risks):
    starts = [len("".join(words[:at])) for at in range(len(words) + 1)]
    parts = zip(starts, starts[1:], risks, strict=False)
    risks = [{"start": start, "end": end, "risk": risk} for start, end, risk in parts]
    return {"response": "".join(words), "token_risks": risks}


def test_ten_thousand_answers_are_ranked_searched_filtered_and_paged(page):
    def record(at):
        own = {
            "id": at,
            "prompt": f"Q{at}",
            "team": f"team{at % 7}",
            "risk": at * 37 % 10_000 / 1e4,
        }
        return own | shaded([" word"] * 60, [0.5] * 60)

    records = list(map(record, range(10_000)))
    ranked = sorted(records, key=lambda it: -it["risk"])
    page.open(records)
    assert page.texts(".question") == [it["prompt"] for it in ranked[:50]]
    page.one("#next").click()
    assert page.texts(".question") == [it["prompt"] for it in ranked[50:100]]
    page.one("#search").send_keys("TEAM3")
    page.one("#least").send_keys("0.98")
    found = [it["prompt"] for it in ranked if it["team"] == "team3" and it["risk"] >= 0.98]
    assert page.texts(".question") == found and len(found) > 20


def test_shades_and_selections_count_code_points(page):
    words = ["😀", " Cafe\u0301", " 𝄞", " Chile", "."]
    page.open([{"prompt": "Where?", "risk": 0.9, **shaded(words, [0, 0.2, 0.1, 0.9, 0])}])
    assert page.texts(".shade") == [word.strip() for word in words]
    colours = [it.value_of_css_property("background-color") for it in page.all(".shade")]
    assert colours[0] == colours[4] != colours[3]
    webdriver.ActionChains(page.browser).double_click(page.all(".shade")[3]).perform()
    page.press("s")
    saved = json.loads(page.save().read_text())
    assert [saved["response"][start:end] for start, end in saved["wrong_spans"]] == ["Chile"]
    assert saved["correct"] is False


def test_users_text_stays_text_everywhere(page):
    roles = ("system", "user", "assistant", "user", "assistant")
    messages = [{"role": role, "content": MARKUP} for role in roles]
    page.open([{"id": MARKUP, "messages": messages, "context": [MARKUP], MARKUP: MARKUP}])
    for summary in page.all("summary"):
        summary.click()
    page.wait(lambda: len(page.all("details dl")) == 2)
    assert page.texts(".conversation dd") == [MARKUP] * 5
    for selector in (".response", ".passages dd", ".columns dt", ".columns dd", ".place bdi"):
        assert page.texts(selector) == [MARKUP]
    assert page.all("img") == [] and page.browser.title == "Review of logs.jsonl"


def test_marks_outlast_a_reload_and_train_a_probe(page):
    big = 2**70 + 1
    page.open(
        [{"tokens": [5, 9 + at, 7 + at % 2], "response_start": 2, "n": big} for at in range(30)]
    )
    page.press("rw" * 12 + "ku")
    path = page.save()
    page.reload()
    assert page.one("#summary").text == "30 answers: 12 right, 11 wrong, 7 unmarked"
    Select(page.one("#show")).select_by_value("unmarked")
    assert len(page.all("article")) == 7

    saved = [json.loads(line) for line in path.read_text().splitlines()]
    assert [(it["correct"], it["n"]) for it in saved] == [(at % 2 == 0, big) for at in range(23)]
    probe = page.folder / "probe"
    figures = json.loads(
        gramlens("train", path, "-m", LLAMA, "--device", "cpu", "-o", probe, "--json")
    )
    assert (figures["trained_on"]["right"], figures["trained_on"]["wrong"]) == (12, 11)
