"""The `train`, `evaluate`, `compare` and `onnx` commands."""

import os
from dataclasses import asdict
from itertools import takewhile
from typing import TYPE_CHECKING, Annotated

import typer

from canfuse.cli import terminal
from canfuse.cli.ml import model_options
from canfuse.cli.terminal import DeviceOption, DrivesArgument, JsonFlag
from canfuse.hints import Message
from canfuse.ml.presets import NETWORK_NAMES, PAPER_ARCHITECTURES, PRESETS, resolve_preset
from canfuse.storage.home import (
    MANIFEST_FILE,
    MODEL_FILE,
    make_report_path,
    resolve_drive_path,
    resolve_model_path,
)

if TYPE_CHECKING:
    from canfuse.ml.reports.tables import TextTable

ModelArgument = Annotated[str, typer.Argument(metavar="MODEL", help="A directory or a name.")]


@model_options.with_training_options
def run_train_command(
    drives: DrivesArgument,
    model: Annotated[str, typer.Option("--out", metavar="MODEL", help="A new directory or name.")],
    arch: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help=f"{', '.join(NETWORK_NAMES)} or a timm name. Default: motion or road, "
            "by the hardware and the data.",
        ),
    ] = None,
    preset: Annotated[
        str | None,
        typer.Option(metavar="NAME", help=f"{', '.join(PRESETS)}. Default: the network's own."),
    ] = None,
    start_from: Annotated[
        str | None, typer.Option(metavar="MODEL", help="Fine-tune this model's weights.")
    ] = None,
    *,
    options: model_options.TrainingOptions,
) -> None:
    """Train a steering or trajectory model.

    It is evaluated on a held-out test set. Omitted options come from the preset. Repeat the
    command to resume an interrupted run.
    """
    from canfuse.ml.registry import read_metadata

    if start_from and not arch:
        arch = read_metadata(resolve_model_path(start_from)).network.arch
    arguments = options.to_api_arguments(arch, preset)
    options.validate([resolve_preset(arch, preset).arch], arguments, has_parent=bool(start_from))
    with terminal.show_progress_bar() as progress:
        from canfuse.ml.train import train as train_model

        trained = train_model(
            drives,
            model,
            arch=arch,
            preset=preset,
            start_from=start_from,
            progress=progress,
            **arguments,
        )
    from canfuse.ml.notices import TRIM_RESET_HINT
    from canfuse.ml.reports.summary import summarize_evaluation

    metadata, kind = trained.metadata, trained.kind
    if not _is_rank_zero():
        return
    if options.as_json:
        split = {
            name: value for name, value in vars(metadata.split).items() if name != "signatures"
        }
        terminal.print_json(
            {"model": trained.directory, **vars(metadata), **vars(metadata.scores), "split": split}
        )
        return
    terminal.print_line(f"Model       {trained.directory}")
    terminal.print_line(f"Network     {metadata.network.arch}")
    terminal.print_line(f"{kind.inputs_title:12}{', '.join(metadata.network.inputs) or 'none'}")
    terminal.print_line(
        f"Trained on  {metadata.split.train_frames:,} {kind.sample_name}, on {metadata.device}"
    )
    if metadata.recipe.patience:
        epoch = metadata.history.index(metadata.saved_epoch) + 1
        terminal.print_line(f"Selected    epoch {epoch} of {len(metadata.history)}")
    test_size = f"{metadata.scores.frames:,} other {kind.sample_name}"
    terminal.print_line(f"Tested on   {test_size}, split {metadata.split.method}")
    print_tables(summarize_evaluation(trained.name, metadata.scores).tables)
    print_tables(kind.summarize_metadata(metadata).tables)
    hints = [TRIM_RESET_HINT] if metadata.scores.trims else []
    terminal.print_warnings([*metadata.notices, *hints], "Note")


def run_evaluate_command(
    model: Annotated[
        str,
        typer.Argument(
            metavar="MODEL", help="A directory, a name or an .onnx file. More models may follow."
        ),
    ],
    drives: DrivesArgument,
    include_seen: Annotated[
        bool, typer.Option("--include-seen", help="Also evaluate on the training set.")
    ] = False,
    report: Annotated[
        str | None,
        typer.Option(metavar="FILE|none", help="The HTML report. Default: in the home directory."),
    ] = None,
    device: DeviceOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Evaluate models against the baselines, and write a report.

    Several models are scored on the same frames, and ranked in one table.
    """
    models = [model, *takewhile(_is_model, drives[:-1])]
    drives = drives[len(models) - 1 :]
    report_path = report or str(make_report_path("leaderboard" if models[1:] else model))
    with terminal.show_progress_bar() as progress:
        from canfuse.ml.evaluate import evaluate as evaluate_model

        result = evaluate_model(
            models if models[1:] else model,
            drives,
            include_seen=include_seen,
            report=(written := None if report_path.lower() == "none" else report_path),
            device=device,
            progress=progress,
        )
    from canfuse.ml.reports.leaderboard import Leaderboard
    from canfuse.ml.reports.summary import summarize_evaluation, summarize_leaderboard

    if isinstance(result, Leaderboard):
        summary = summarize_leaderboard(result)
    else:
        summary = summarize_evaluation(resolve_model_path(model).name, result)
    if as_json:
        terminal.print_json(vars(result) | {"report": written, "notices": summary.notices})
        return
    terminal.print_line(
        Message(summary.headline, f". The report: {report_path}" if written else "")
    )
    print_tables(summary.tables)
    terminal.print_warnings(summary.notices, "Note")


@model_options.with_training_options
def run_compare_command(
    drives: DrivesArgument,
    directory: Annotated[str, typer.Option("--out", metavar="DIR", help="A new directory.")],
    arch: Annotated[
        str,
        typer.Option(metavar="A,B|paper", help="Architectures; `paper` selects the paper's six."),
    ] = "dave2",
    preset: Annotated[str, typer.Option(metavar="NAME", help=", ".join(PRESETS))] = "can-fusion",
    seeds: Annotated[int, typer.Option(help="Training runs per configuration.")] = 3,
    leave_one_out: Annotated[
        bool, typer.Option("--leave-one-out", help="Also train without each signal in turn.")
    ] = False,
    *,
    options: model_options.TrainingOptions,
) -> None:
    """Compare the errors of architectures with and without CAN inputs.

    Repeat the command to resume an interrupted comparison.
    """
    archs = PAPER_ARCHITECTURES if arch.lower() == "paper" else terminal.split_names(arch) or ()
    arguments = options.to_api_arguments(None, preset)
    options.validate([resolve_preset(name).arch for name in archs], arguments)
    with terminal.show_progress_bar() as progress:
        from canfuse.ml.steering.compare import compare as compare_models

        result = compare_models(
            drives,
            directory,
            archs=archs,
            preset=preset,
            seeds=seeds,
            leave_one_out=leave_one_out,
            progress=progress,
            **arguments,
        )
    if not _is_rank_zero():
        return
    if options.as_json:
        terminal.print_json(result)
        return
    from canfuse.ml.reports.summary import summarize_comparison

    summary = summarize_comparison(asdict(result))
    terminal.print_line(summary.headline)
    print_tables(summary.tables, text_columns=2)
    terminal.print_line(f"\nThe table and the models are in {result.folder}")
    terminal.print_warnings(result.notices, "Note")


def run_onnx_command(
    model: ModelArgument,
    file: Annotated[str, typer.Argument(metavar="OUT", help="The .onnx file to write.")],
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace OUT.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a steering model as ONNX, with its scaling and cropping."""
    from canfuse.ml.steering.onnx import export_onnx

    with terminal.show_progress_bar() as progress:
        written = export_onnx(model, file, overwrite=overwrite, progress=progress)
    if as_json:
        terminal.print_json(written)
        return
    terminal.print_line(f"Wrote {written.path}, within {written.difference_deg:.1g}° of torch")
    for direction, shapes in (("Input ", written.inputs), ("Output", written.outputs)):
        for name, shape in shapes.items():
            terminal.print_line(f"{direction}  {name} ({', '.join(map(str, shape))})")


def print_tables(tables: list[TextTable], *, text_columns: int = 1) -> None:
    for header, *rows in tables:
        terminal.print_line()
        terminal.print_table(header, rows, text_columns=text_columns)


def _is_model(name: str) -> bool:
    """Return whether the argument `name` is a model, and not also a drive."""
    path = resolve_model_path(name)
    is_model = path.suffix.lower() == ".onnx" or (path / MODEL_FILE).exists()
    return is_model and not (resolve_drive_path(name) / MANIFEST_FILE).exists()


def _is_rank_zero() -> bool:
    """Return False in a torchrun worker of nonzero rank, which prints no result."""
    return "TORCHELASTIC_RUN_ID" not in os.environ or os.environ["RANK"] == "0"
