#!/usr/bin/env python3
"""Reduces a finding from Python, following ptx-reduce's events.

Usage: events.py FILE [OPTION...]
"""

import json
import subprocess
import sys
from typing import Any


def reduce(arguments: list[str]) -> dict[str, Any]:
    """Return the closing summary. Raise CalledProcessError if the reduction fails."""
    command = ["ptx-reduce", *arguments, "--events", "--quiet"]
    summary: dict[str, Any] = {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        for event in map(json.loads, process.stdout or []):
            if event["event"] == "best":
                print(event["instructions"], "instructions", file=sys.stderr)
            elif event["event"] == "done":
                summary = event
    if process.returncode != 0:
        raise subprocess.CalledProcessError(process.returncode, command)
    return summary


if __name__ == "__main__":
    done = reduce(sys.argv[1:])
    print(done["fingerprint"], done["symptom"], done["result"])
