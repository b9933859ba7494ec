"""The vehicle profile and DBCs that live decoding uses."""

from dataclasses import dataclass
from pathlib import Path

from canfuse.bus.dbc import Dbc, load_dbc
from canfuse.vehicle.profile import (
    DEFAULT_BITRATE,
    VehicleProfile,
    load_obd_profile,
    load_profile,
)


@dataclass(frozen=True)
class LiveVehicle:
    profile: VehicleProfile | None = None
    # (bus, DBC), where None selects the matching bus. The profile's DBC is first.
    dbcs: tuple[tuple[str | None, Dbc], ...] = ()

    def with_profile(self, path: Path) -> LiveVehicle:
        profile = load_profile(path)
        profile_dbcs = [(None, load_dbc(path.parent / profile.dbc))] if profile.dbc else []
        return LiveVehicle(profile, (*profile_dbcs, *self.dbcs))

    @property
    def profile_dbc(self) -> Dbc | None:
        """None for OBD-II, whose replies are decoded separately whatever the profile."""
        has_dbc = self.profile and self.profile.dbc and self.profile != load_obd_profile()
        return self.dbcs[0][1] if has_dbc else None

    @property
    def user_dbcs(self) -> tuple[tuple[str | None, Dbc], ...]:
        return self.dbcs[1:] if self.profile and self.profile.dbc else self.dbcs

    @property
    def bitrate(self) -> int:
        return (self.profile and self.profile.bitrate) or DEFAULT_BITRATE

    @property
    def required_ids(self) -> tuple[int, ...]:
        """The CAN ids of the messages from which the standard signals are derived."""
        rules = self.profile.get_all_rules().values() if self.profile else ()
        names = {
            name.partition(".")[0] for group in rules for rule in group for name in rule.sources
        }
        messages = (item for _, dbc in self.dbcs for item in dbc.messages.items())
        return tuple(sorted({can_id for can_id, message in messages if message.name in names}))
