"""How the `label` command reads ids, tags and options."""

import numpy as np
import pytest
from typer.testing import CliRunner

import canfuse
from canfuse.cli.main import app
from canfuse.hints import Option, list_controls
from tests.support import write_table


@pytest.fixture
def labelled_drive(tmp_path):
    """Has a lane change at 10 s, and the labels 1: roadworks, 2: "1" and 3: "wet road"."""
    time_s = np.arange(0, 25, 0.1)
    yaw_rate_dps = np.where(abs(time_s - 12) < 2, 3.9 * np.sin((time_s - 10) * np.pi / 2), 0)
    columns = {"time_s": time_s, "speed_mps": 20 + 0 * time_s, "yaw_rate_dps": yaw_rate_dps}
    drive = canfuse.import_files("drive", [write_table(tmp_path / "in.csv", **columns)]).drive
    for index, tag in enumerate(("roadworks", "1", "wet road")):
        canfuse.add_label(drive, tag, index, index + 1)
    return drive


def run_label(*arguments):
    CliRunner().invoke(app, ["label", "drive", *arguments], catch_exceptions=False)
    return [label.tag for label in canfuse.list_labels("drive")]


@pytest.mark.usefixtures("labelled_drive")
def test_a_number_is_an_id_and_never_a_tag():
    assert run_label("remove", "1") == ["1", "wet road"]
    with pytest.raises(canfuse.InputError) as raised:
        run_label("remove", "1")
    assert list_controls(raised.value.hint) == [Option("tag", "1")]
    assert run_label("remove", "--tag", "1") == ["wet road"]


@pytest.mark.usefixtures("labelled_drive")
def test_a_tag_of_several_words_needs_no_quotes():
    assert run_label("accept", "lane", "change")[-1] == "lane change"
    assert run_label("remove", "Wet", "road", "2", "lane change") == ["roadworks"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("remove", "roadworks", "9"), "id 9"),
        (("remove", "roadworks", "dry"), "tag 'dry'"),
        (("accept", "turn"), "tag 'turn'"),
        (("list", "raodworks"), "tag 'raodworks'"),
        (("remove", "roadworks", "--start", "5"), "--start can be used only"),
        (("accept", "--note", "x"), "--note can be used only"),
    ],
)
def test_an_unmatched_selector_or_unused_option_changes_nothing(labelled_drive, arguments, message):
    with pytest.raises(canfuse.InputError, match=message):
        run_label(*arguments)
    assert len(canfuse.list_labels(labelled_drive)) == 3
