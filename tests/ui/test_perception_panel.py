import pytest

from canfuse_ui.review import perception_panel
from tests.perception.conftest import perceived, perceived_directory, stubs  # noqa: F401


@pytest.mark.usefixtures("stubs")
def test_panel_lists_tracks_blurs_removes_and_finds_again(user, perceived, monkeypatch):  # noqa: F811
    monkeypatch.setattr(
        perception_panel, "run_in_subprocess", lambda job, *args, **kwargs: job(*args, **kwargs)
    )
    review = user.open_drive(perceived)
    user.click_tab(review.panels, "Objects")
    panel, session = review.docks["Objects"].panel, review.session
    assert panel.summary.text() == "Tracked 1 car, 1 pedestrian, 1 traffic light."
    categories = [panel.tracks.get_cell(row_index, 1).text() for row_index in range(3)]
    user.click_row(panel.tracks, categories.index("Car"))
    assert session.clock.time_s > 5  # The car is nearest at the end.

    panel.blurs_objects.click()
    assert session.playback.blurs_objects

    user.click_widget(panel.remove_button)
    user.wait_until_idle()
    assert (panel.tracks.rowCount(), panel.save_button.isEnabled()) == (0, False)
    user.click_widget(panel.find_button)
    user.wait_until_idle()
    assert panel.tracks.rowCount() == 3
    assert "lead_distance_m" in session.drive.estimated_signals
