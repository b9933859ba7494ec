"""HDR clips are read with the colours of their SDR source, which zscale converts to HDR."""

import numpy as np
import pytest

from canfuse.video.container import scan_video
from canfuse.video.reader import VideoReader
from tests.support import run_ffmpeg

COLOURS = np.array([[0, 0, 0], [60, 60, 60], [170, 50, 40], [50, 140, 70], [60, 90, 180]], np.uint8)


@pytest.mark.parametrize("transfer", ["arib-std-b67", "smpte2084"])
def test_hdr_frame_has_the_colours_of_its_sdr_source(tmp_path, transfer):
    source, path = tmp_path / "source.rgb", tmp_path / "hdr.mkv"
    source.write_bytes(np.tile(COLOURS.repeat(16, axis=0), (16, 1, 1)).tobytes())
    conversion = f"zscale=tin=bt709:pin=bt709:t={transfer}:p=bt2020:m=bt2020nc:r=tv:npl=203"
    run_ffmpeg(
        *("-f", "rawvideo", "-pix_fmt", "rgb24", "-s", "80x16", "-i", source),
        *("-vf", f"format=gbrp,{conversion},format=yuv420p10le", "-c:v", "ffv1"),
        *("-color_trc", transfer, "-color_primaries", "bt2020", "-colorspace", "bt2020nc", path),
    )
    with VideoReader(path, scan_video(path)) as reader:
        frame = reader.read(0)
        np.testing.assert_allclose(frame.to_rgb(80, 16)[8, 8::16], COLOURS, atol=12)
        np.testing.assert_allclose(frame.to_grey(80, 16)[8, [8, 24]], [0, 60], atol=4)
