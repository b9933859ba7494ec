import numpy as np

import canfuse
from canfuse.drawing.overlay import get_model_colour
from canfuse.ml.presets import preset_recipe


def has_colour(image, colour):
    return (np.abs(image.astype(int) - colour).sum(axis=2) < 30).any()


def test_trajectory_model_is_drawn_on_the_video_and_the_birdseye_view(user, tmp_path):
    scenario = canfuse.Scenario(16, 3, width=160, height=90, frame_rate_hz=1, traffic=True)
    drive = canfuse.import_files("town", canfuse.simulate(tmp_path / "files", scenario)).drive
    canfuse.pin_clip(drive, drive.span_s[0] + 3)
    recipe = preset_recipe("si-chauffeurnet", max_steps=1, batch_size=4)
    model = canfuse.train(drive, "paths", arch="si-chauffeurnet", recipe=recipe)

    review = user.open_drive(drive)
    player, clock = review.player, review.session.clock
    user.wait_until(lambda: player.scene.image is not None)
    assert player.scene.isVisible()
    assert not has_colour(player.scene.image, get_model_colour(0))
    review.session.update_drive("Loading", models=[model.directory])
    user.wait_until_idle()
    clock.step(4)
    user.wait_until(
        lambda: (
            player.displayed_frame_index == clock.frame_index
            and player.scene.displayed_time_s == clock.time_s
        )
    )
    assert has_colour(player.scene.image, get_model_colour(0))
    assert has_colour(player.video.image[len(player.video.image) // 2 :], get_model_colour(0))


def test_birdseye_view_is_hidden_without_tracks(user, tmp_path):
    (tmp_path / "log.csv").write_text("time_s,speed_mps\n0,1\n1,2\n")
    review = user.open_drive(canfuse.import_files("plain", [tmp_path / "log.csv"]).drive)
    assert not review.player.scene.isVisible()
