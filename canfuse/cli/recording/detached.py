"""The process that `start_recording` spawns: it reads settings on stdin and replies on stdout."""

import os
import sys
import traceback
from contextlib import suppress

import msgspec

from canfuse.cli.recording.commands import make_recorder
from canfuse.errors import InputError, describe_error
from canfuse.hints import serialize_messages
from canfuse.recording.diagnostics import redact_text
from canfuse.recording.remote import PREVIEW_ARGUMENT, StartupReply
from canfuse.recording.settings import RecordSettings


def main() -> None:
    settings = msgspec.json.decode(sys.stdin.buffer.read(), type=RecordSettings)
    pipe = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Some drivers write to stdout.

    def send_reply(reply: StartupReply) -> None:
        if not pipe.closed:
            with suppress(OSError), pipe:  # The client may have exited.
                pipe.write(msgspec.json.encode(reply) + b"\n")

    try:
        recorder = make_recorder(
            settings, captures_stderr=True, is_preview=PREVIEW_ARGUMENT in sys.argv
        )
        recorder.run(lambda _: send_reply(StartupReply(directory=str(recorder.directory))))
    except (InputError, OSError) as error:
        messages = (
            [error.message, error.hint]
            if isinstance(error, InputError)
            else [describe_error(error)]
        )
        send_reply(StartupReply(error=serialize_messages(messages)))
    except Exception:  # noqa: BLE001 - stderr is the drive's log, so the traceback is redacted.
        sys.exit(redact_text(traceback.format_exc()))


if __name__ == "__main__":
    main()
