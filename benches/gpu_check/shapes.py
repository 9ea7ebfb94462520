"""The configs behind `gramlens bench --shape`."""

import json

from .step import ROOT, Json

SHAPES = {path.stem: path for path in sorted(ROOT.glob("src/checkpoint/shapes/*.json"))}


def shape_config(name: str) -> Json:
    return json.loads(SHAPES[name].read_text())
