"""Background tiles from a slippy-map server. Nothing is requested until a `TileSource` exists."""

import math
from collections import OrderedDict
from functools import partial
from importlib.metadata import version

from PySide6.QtCore import QObject, QUrl, Signal
from PySide6.QtGui import QPixmap
from PySide6.QtNetwork import (
    QNetworkAccessManager,
    QNetworkDiskCache,
    QNetworkReply,
    QNetworkRequest,
)

from canfuse.errors import InputError
from canfuse.playback.route import EARTH_RADIUS_M
from canfuse.storage.home import get_home_directory

type TileKey = tuple[int, int, int]  # Zoom, column and row.

DEFAULT_URL_TEMPLATE = "https://tile.openstreetmap.org/{z}/{x}/{y}.png"
WORLD_WIDTH_M = 2 * math.pi * EARTH_RADIUS_M
TILE_SIZE_PX = 256
MAX_ZOOM = 19
_MAX_CACHED_TILES = 400
_MAX_TILE_BYTES = 5_000_000
_TIMEOUT_MS = 15_000


def validate_url_template(template: str) -> None:
    url = QUrl(template)
    has_fields = all(field in template for field in ("{z}", "{x}", "{y}"))
    if not (has_fields and url.scheme() in ("http", "https") and url.host()):
        raise InputError("A tile address starts with http or https, and contains {z}, {x} and {y}.")


class TileSource(QObject):
    """Fetches tiles through a disk cache. A tile that has failed is not requested again."""

    tile_loaded = Signal()

    def __init__(self, parent: QObject, url_template: str) -> None:
        validate_url_template(url_template)
        super().__init__(parent)
        self._url_template = url_template
        self.host = QUrl(url_template).host()
        self.error_text = ""  # Of the latest reply, if it failed.
        self._tiles: OrderedDict[TileKey, QPixmap] = OrderedDict()  # Null if it failed.
        self._replies: dict[TileKey, QNetworkReply] = {}
        self._network = QNetworkAccessManager(self)
        self._network.setTransferTimeout(_TIMEOUT_MS)
        # The user agreed to this server only.
        self._network.setRedirectPolicy(QNetworkRequest.RedirectPolicy.SameOriginRedirectPolicy)
        disk_cache = QNetworkDiskCache(self._network)
        disk_cache.setCacheDirectory(str(get_home_directory() / "cache" / "tiles"))
        self._network.setCache(disk_cache)

    @property
    def attribution(self) -> str:
        is_openstreetmap = self.host.endswith("openstreetmap.org")
        return "© OpenStreetMap contributors" if is_openstreetmap else f"Tiles from {self.host}"

    def get_tile(self, key: TileKey) -> QPixmap | None:
        """Return the tile if it has been loaded."""
        if key not in self._tiles:
            return None
        self._tiles.move_to_end(key)
        return None if self._tiles[key].isNull() else self._tiles[key]

    def request_tiles(self, keys: list[TileKey]) -> None:
        """Fetch those of `keys` that are missing, and abort every other pending request."""
        for key in self._replies.keys() - set(keys):
            self._replies.pop(key).abort()
        for key in keys:
            if key not in self._tiles and key not in self._replies:
                url = self._url_template
                for field, value in zip(("{z}", "{x}", "{y}"), key, strict=True):
                    url = url.replace(field, str(value))
                request = QNetworkRequest(QUrl(url))
                request.setRawHeader(b"User-Agent", f"canfuse/{version('canfuse')}".encode())
                reply = self._replies[key] = self._network.get(request)
                reply.finished.connect(partial(self._on_finished, key, reply))
                reply.downloadProgress.connect(partial(_limit_reply_size, reply))

    def _on_finished(self, key: TileKey, reply: QNetworkReply) -> None:
        reply.deleteLater()
        if self._replies.pop(key, None) is None:
            return
        tile = self._tiles[key] = QPixmap()
        if reply.error() != QNetworkReply.NetworkError.NoError:
            self.error_text = reply.errorString()
        else:
            self.error_text = "" if tile.loadFromData(reply.readAll()) else "The reply is no image."
        if len(self._tiles) > _MAX_CACHED_TILES:
            self._tiles.popitem(last=False)
        self.tile_loaded.emit()


def _limit_reply_size(reply: QNetworkReply, received_bytes: int, _total_bytes: int) -> None:
    if received_bytes > _MAX_TILE_BYTES:
        reply.abort()
