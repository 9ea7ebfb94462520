"""The report, which is written again after each step so that a run that is cut short keeps it."""

import json
from datetime import date

from .markdown import table
from .step import NOT_RUN, Json, Setting, Step
from .steps import STEPS
from .targets import targets

SIMULATED = (
    "**Simulated.** This is a rehearsal on the CUDA simulator, with PyTorch on the CPU. "
    "Nothing ran on a GPU, and the report says nothing about speed."
)


def add_to_report(setting: Setting, name: str, step: Step) -> None:
    # Kept apart, so that a simulated step never enters a real report.
    store = setting.output / ("rehearsal.json" if setting.rehearsal else "steps.json")
    done: Json = json.loads(store.read_text()) if store.exists() else {}
    done[name] = {"verdict": step.verdict, "opening": step.opening, "text": step.text}
    store.write_text(json.dumps(done))
    (setting.output / "report.md").write_text(render(done, setting.rehearsal), "utf-8")


def render(done: Json, rehearsal: bool) -> str:
    parts = [f"# gramlens GPU check, {date.today()}", *([SIMULATED] if rehearsal else [])]
    opening = [part for step in done.values() for part in step["opening"]]
    parts += opening or [targets(None, None, None, withhold=rehearsal)]
    verdicts = [[name, done[name]["verdict"] if name in done else NOT_RUN] for name in STEPS]
    parts.append(table(["step", "result"], verdicts))
    for name, work in STEPS.items():
        if step := done.get(name):
            parts += [f"## `{name}`. {work.__doc__}: {step['verdict']}", *step["text"]]
    return "\n\n".join(parts) + "\n"
