"""The oracle's warnings, and the comparison that holds gramlens to them."""

import pytest
from compare import Mismatch, check, warning_codes
from harness import LLAMA, command_results, read_lines

DUE = "variant_lengths_differ"


@pytest.mark.parametrize("codes", [[], [DUE, "near_singular"], [DUE, DUE]])
def test_missing_unexpected_and_repeated_warnings_are_refused(codes: list[str]) -> None:
    [right] = [it for it in read_lines(LLAMA / "expected.jsonl") if it["id"] == "other lengths"]
    check([right], [right | {"warnings": [{"code": DUE, "message": "Any text."}]}], "fast")
    with pytest.raises(Mismatch, match="the warnings are"):
        check([right], [right | {"warnings": [{"code": code} for code in codes]}], "fast")


@pytest.mark.parametrize(
    ("code", "sequences"),
    [
        # With nothing else to attend to, a token that is repeated from the start keeps its state.
        ("near_singular", {"tokens": [5, 5, 5]}),
        ("no_spread", {"tokens": [5, 6, 7], "variants": [[5, 6, 8]]}),
    ],
)
def test_oracle_and_gramlens_warn_alike(code: str, sequences: dict[str, object]) -> None:
    pytest.importorskip("transformers")
    import reference

    [expected] = reference.score_requests(reference.load_model(LLAMA), None, [sequences])
    [actual] = command_results("score", LLAMA, [sequences])
    assert warning_codes(expected) == warning_codes(actual) == [code]
