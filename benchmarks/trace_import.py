"""Time and memory of `import-traces` on a synthetic OTLP export. Exits 1 on a missed target.

Each trace is a model span of about 4 kB and its parent, which the export holds in separate records.
"""

import json
import random
import tempfile
from pathlib import Path

from benchmarks.measuring import check_target, print_header, print_row, run_parts, time_command
from tests.support.traces import build_otlp_record

WORDS = ["".join(random.Random(n).choices("aeioulmnrst", k=3 + n % 6)) for n in range(3000)]


def build_messages(rng, role, word_count):
    text = " ".join(rng.choices(WORDS, k=word_count))
    return json.dumps([{"role": role, "parts": [{"type": "text", "content": text}]}])


def write_export(path, size_bytes):
    """Return the number of traces written."""
    rng, n = random.Random(0), 0
    with path.open("w") as file:
        while size_bytes > 0:
            n += 1
            attributes = {
                "gen_ai.operation.name": "chat",
                "gen_ai.request.model": "model-a",
                "gen_ai.input.messages": build_messages(rng, "user", 300),
                "gen_ai.output.messages": build_messages(rng, "assistant", 200),
            }
            for record in (
                build_otlp_record(f"{n:032x}", "02", attributes, parent_id="01"),
                build_otlp_record(f"{n:032x}", "01", {"http.route": "/chat"}),
            ):
                size_bytes -= file.write(json.dumps(record) + "\n")
    return n


def measure_import(options):
    print_header("Traces", "Options", "Time", "Peak memory")
    with tempfile.TemporaryDirectory() as directory:
        trace_count = write_export(Path(directory, "spans.jsonl"), options.megabytes * 10**6)
        for arguments in (("--sample", "500"), ()):
            timing = time_command(
                directory, "import-traces", "spans.jsonl", "--out", "cases.jsonl", *arguments
            )
            print_row(
                f"{trace_count:,} in {options.megabytes:,} MB",
                " ".join(arguments),
                check_target(f"{timing.seconds:.0f} s", timing.seconds < 0.06 * options.megabytes),
                check_target(f"{timing.megabytes:.0f} MB", timing.megabytes < 500),
            )


if __name__ == "__main__":
    run_parts({"import": measure_import}, __doc__, megabytes=1000)
