import av
import numpy as np

import canfuse
from canfuse.drive.objects import load_frame_objects


def test_blur_changes_the_road_users_and_nothing_else(perceived, tmp_path):
    def export_image(name, **options):
        end_s = perceived.timeline.time_s[0]
        path = canfuse.export_drive(perceived, tmp_path / name, end_s=end_s, **options).file
        with av.open(path) as container:
            return next(container.decode(video=0)).to_ndarray(format="rgb24").astype(int)

    plain, blurred = export_image("a.mp4", layout="pip"), export_image("b.mp4", blur=True)
    is_changed = np.abs(plain - blurred).max(axis=2) > 25
    assert is_changed.sum() > 100
    height, width = is_changed.shape
    for box in load_frame_objects(perceived).get_boxes(perceived.clips[0], 0).boxes:
        padding = 0.2 * np.tile(box[2:] - box[:2], 2) * (-1, -1, 1, 1)
        left, top, right, bottom = (
            (box + padding).clip(0, 1) * (width, height, width, height)
        ).astype(int)
        is_changed[top:bottom, left:right] = False
    assert not is_changed.any()
