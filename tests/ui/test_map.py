import math
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import cv2
import numpy as np
import pytest
from PySide6.QtCore import QPoint
from PySide6.QtNetwork import QNetworkAccessManager
from PySide6.QtWidgets import QInputDialog

import canfuse
from canfuse_ui.common.settings import get_settings
from canfuse_ui.map.panel import TILE_URL_KEY
from tests.support import get_shared_path, write_table

TIME_S = np.arange(120.0)
TILE_RGB = (200, 230, 190)


@pytest.fixture
def tile_paths():
    """Serve plain tiles on loopback, make that the stored server, and yield the requested paths."""
    paths = []
    content = cv2.imencode(".png", np.full((256, 256, 3), TILE_RGB[::-1], np.uint8))[1].tobytes()

    class TileHandler(BaseHTTPRequestHandler):
        def do_GET(self):
            paths.append(self.path)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), TileHandler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/{{z}}/{{x}}/{{y}}.png"
        get_settings().set_value(TILE_URL_KEY, url)
        yield paths
        server.shutdown()


@pytest.fixture
def gps_drive(tmp_path):
    table = write_table(
        tmp_path / "gps.csv",
        time_s=TIME_S,
        speed_mps=TIME_S / 4,
        latitude_deg=48.1 + 0.004 * np.sin(TIME_S / 30),
        longitude_deg=11.5 + 0.006 * np.cos(TIME_S / 30),
    )
    return canfuse.import_files("gps", [table]).drive


def open_map(user, drive):
    review = user.open_drive(drive)
    review.show_panel("Map")
    panel = review.docks["Map"].panel
    user.wait_until(lambda: panel.view.route or panel.view.message)
    user.wait_until_idle()
    return review, panel


def test_the_marker_and_the_playhead_follow_each_other(user, gps_drive):
    review, panel = open_map(user, gps_drive)
    view, clock, timeline = panel.view, review.session.clock, review.player.timeline
    user.click_widget(view, view.locate_marker(80).toPoint())
    assert clock.time_s == pytest.approx(80, abs=1)
    user.drag_mouse(view, view.locate_marker(80).toPoint(), view.locate_marker(60).toPoint())
    assert clock.time_s == pytest.approx(60, abs=1)
    user.click_widget(timeline, QPoint(round(timeline.to_x(20)), 20))
    colour = view.grab().toImage().pixelColor(view.locate_marker(20).toPoint())
    assert colour.getRgb()[:3] == (225, 60, 60)
    assert view.colouring.fractions[[0, 60, -1]] == pytest.approx([0, 0.5, 1], abs=0.02)
    panel.picker.setCurrentIndex(panel.picker.findData("longitude_deg"))
    user.wait_until(lambda: view.colouring.fractions[0] == 1)


def test_tiles_are_requested_only_after_consent(user, tile_paths, gps_drive):
    _, panel = open_map(user, gps_drive)
    for is_accepted in (False, True):
        assert not panel.background.isChecked()
        assert not panel.findChildren(QNetworkAccessManager)
        assert not tile_paths
        user.click_widget(panel.background, QPoint(8, panel.background.height() // 2))
        dialog = panel.findChildren(QInputDialog)[-1]
        assert dialog.textValue().startswith("http://127.0.0.1:")
        dialog.done(is_accepted)
    corner = QPoint(panel.view.width() - 3, 3)
    user.wait_until(lambda: panel.view.grab().toImage().pixelColor(corner).getRgb()[:3] == TILE_RGB)
    zoom = int(tile_paths[-1].split("/")[1])
    column = int((11.5 + 180) / 360 * 2**zoom)
    row = int((1 - math.asinh(math.tan(math.radians(48.1))) / math.pi) / 2 * 2**zoom)
    user.wait_until(lambda: f"/{zoom}/{column}/{row}.png" in tile_paths)
    user.click_widget(panel.background, QPoint(8, panel.background.height() // 2))
    assert panel.view.tiles is None


def test_the_canedge_gnss_drive_is_followed_on_the_map(user):
    files = [get_shared_path(f"logs/canedge/{name}") for name in ("obd_drive.MF4", "gnss.dbc")]
    review, panel = open_map(user, canfuse.import_files("canedge", files, link=True).drive)
    route, clock = panel.view.route, review.session.clock
    assert route.is_georeferenced
    row = int(np.abs(np.diff(route.points)).argmax())
    user.click_widget(panel.view, panel.view.locate_marker(route.time_s[row]).toPoint())
    offset = panel.view.locate_marker(clock.time_s) - panel.view.locate_marker(route.time_s[row])
    assert clock.time_s > clock.span_s[0]
    assert offset.manhattanLength() < 6


def test_a_drive_without_a_route_says_what_to_do(user, tmp_path):
    table = write_table(tmp_path / "log.csv", time_s=TIME_S, engine_rpm=TIME_S)
    _, panel = open_map(user, canfuse.import_files("plain", [table]).drive)
    assert "Add a GPS track" in panel.view.message
    assert not panel.background.isEnabled()
