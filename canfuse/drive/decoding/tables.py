"""Storing the signals of a drive's tables and clips, one column at a time."""

from dataclasses import dataclass, field, replace

from canfuse.drive.decoding.clip_gps import build_clip_gps_table, load_clip_gps
from canfuse.drive.decoding.parsed_log import open_log_source
from canfuse.drive.decoding.store import SignalStoreWriter, load_signal
from canfuse.drive.decoding.telemetry import build_telemetry_table, load_clip_telemetry
from canfuse.drive.inputs import DriveInputs
from canfuse.drive.video.clips import Clip
from canfuse.hints import Message
from canfuse.logs.formats import TableFormat, get_format
from canfuse.logs.tables.layout import normalize_name
from canfuse.logs.tables.table import Column, SignalTable
from canfuse.progress import Progress
from canfuse.signals.catalog import SignalInfo
from canfuse.signals.series import Signal, merge_state_codes
from canfuse.signals.standard import STANDARD_SIGNALS
from canfuse.vehicle.positions import POSITION_SIGNALS
from canfuse.vehicle.standardize import SignalSource, merge_signals
from canfuse.vehicle.table_rules import TableRuleBuilder, convert_column


@dataclass
class TableDecoder:
    inputs: DriveInputs
    store: SignalStoreWriter
    warnings: list[str]
    # Results, besides the signals:
    sources: list[SignalSource] = field(default_factory=list)
    estimate_sources: list[SignalSource] = field(default_factory=list)
    estimated_names: set[str] = field(default_factory=set)
    # The positions of clips, in a drive with a log.
    clip_position_sources: list[SignalSource] = field(default_factory=list)
    speed_advice: list[str] = field(default_factory=list)  # For a drive that has no speed.
    spans_s: dict[str, tuple[float, float]] = field(default_factory=dict)
    time_unit_keys: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        manifest = self.inputs.manifest
        self._units = {normalize_name(name): unit for name, unit in manifest.units.items()}
        self._choices_by_name: dict[str, dict[float, str]] = {}
        self._parts_by_name: dict[str, list[SignalInfo]] = {}

    def decode_tables(self, progress: Progress) -> dict[str, SignalInfo]:
        """Store all columns. Those of the same name and unit in several files become one signal."""
        self._decode_logs(progress)
        self._decode_clips()
        return {name: self._merge_parts(name, parts) for name, parts in self._parts_by_name.items()}

    def _decode_logs(self, progress: Progress) -> None:
        for entry in self.inputs.manifest.logs:
            if not isinstance(log_format := get_format(entry.format), TableFormat):
                continue
            source = open_log_source(self.inputs, entry, progress)
            table = log_format.read(source, self._units)
            infos = self._store_table(table, entry.start_s, entry.rate)
            self.warnings += source.warnings
            self.time_unit_keys |= source.time_unit_keys
            if partitions := [part for info in infos.values() for part in info.partitions]:
                self.spans_s[entry.file] = (
                    min(part.start_s for part in partitions),
                    max(part.end_s for part in partitions),
                )
            self._add_sources(self._create_source(source.path.name, table, infos), table)

    def _add_sources(self, source: SignalSource, table: SignalTable) -> None:
        """Add `source`, with the rules that read estimated columns as a source of their own."""
        names = [
            key if (key := normalize_name(name)) in STANDARD_SIGNALS else name
            for name in table.estimated_names
            if name in source.names  # An empty column is not stored.
        ]
        self.estimated_names.update(names)
        rules = dict(source.rules)
        estimate_rules = {name: rules.pop(name) for name in names if name in rules}
        self.sources.append(replace(source, rules=rules))
        self.estimate_sources.append(replace(source, rules=estimate_rules))

    def _decode_clips(self) -> None:
        """Store the clips' telemetry.

        With a log it supplies no standard signal of motion, since sync would then validate against
        its own result.
        """
        has_logs = bool(self.inputs.manifest.logs)
        clips = [Clip(self.inputs, entry) for entry in self.inputs.timed_clips]
        for clip in () if has_logs else clips:
            self.spans_s[clip.entry.file] = (float(clip.log_time_s[0]), float(clip.log_time_s[-1]))
        clips = [clip for clip in clips if clip.entry.has_telemetry]
        tables = {}
        if tesla_clips := [clip for clip in clips if len(load_clip_telemetry(clip))]:
            tables["Tesla telemetry"] = build_telemetry_table(tesla_clips, self._units)
        if gps_clips := [clip for clip in clips if load_clip_gps(clip)]:
            tables["The clips' GPS"] = build_clip_gps_table(gps_clips, self._units)
        for title, table in tables.items():
            source = self._create_source(title, table, self._store_table(table, 0, 1))
            if not has_logs:
                self.sources.append(source)
            elif source.find_rule("latitude_deg"):
                rules = {name: source.rules[name] for name in POSITION_SIGNALS}
                self.clip_position_sources.append(replace(source, rules=rules))

    def _store_table(
        self, table: SignalTable, start_s: float, rate: float
    ) -> dict[str, SignalInfo]:
        def create_signal(column: Column) -> Signal:
            if column.name.startswith("^") and column.name.endswith("$"):  # A pattern, to polars.
                column = replace(column, name=f"{column.name}_")
            choices = self._choices_by_name.setdefault(normalize_name(column.name), {})
            return merge_state_codes(convert_column(column, start_s, rate), choices)

        infos = self.store.add_signals(map(create_signal, table.columns))
        for name, info in infos:
            if normalize_name(name) not in STANDARD_SIGNALS:
                self._parts_by_name.setdefault(self._get_name(name, info), []).append(info)
        return dict(infos)

    def _get_name(self, name: str, info: SignalInfo) -> str:
        """Return a catalog name under which `info` mixes with no other unit, and no state codes."""
        if any(part.unit != info.unit for part in self._parts_by_name.get(name, ())):
            name = f"{name} ({info.unit})"
        parts = self._parts_by_name.get(name, ())
        if any(bool(part.choices) != bool(info.choices) for part in parts):
            name += " (states)" if info.choices else " (numbers)"
        return name

    def _merge_parts(self, name: str, parts: list[SignalInfo]) -> SignalInfo:
        if len(parts) == 1:
            return parts[0]
        signals = [load_signal(self.store.directory, name, part) for part in parts]
        # The last part's choices include those of the earlier ones.
        return self.store.add(replace(merge_signals(signals), choices=parts[-1].choices))

    def _create_source(
        self, title: str, table: SignalTable, infos: dict[str, SignalInfo]
    ) -> SignalSource:
        def load_column(name: str) -> Signal:
            return load_signal(self.store.directory, name, infos[name])

        def add_warning(text: str) -> None:
            self.warnings.append(f"{title}: {text}")

        column_units = {name: info.unit for name, info in infos.items()}
        builder = TableRuleBuilder(table.dialect, column_units, load_column, add_warning)
        rules = builder.build_rules()
        if not rules["speed_mps"] and (advice := builder.describe_likely_speed()):
            self.speed_advice.append(Message(t"{title}: {advice}"))
        return SignalSource(title, infos, load_column, rules)
