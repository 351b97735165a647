"""A worker's main loop: one JSON request a line in, one answer a line out."""

import importlib
import json
import os
import shutil
import sys
from typing import Any


def main(engine_name: str, scratch: str) -> None:
    # Engines print, and read from stdin; neither may touch the requests.
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    module, _, name = engine_name.partition(":")
    engines: dict[int, Any] = {}
    for line in requests:
        session, method, arguments = json.loads(line)
        try:
            if method is None:
                engines.pop(session, None)
                answer = {"result": None}
            else:
                if session not in engines:
                    engines[session] = getattr(importlib.import_module(module), name)()
                answer = {"result": getattr(engines[session], method)(*arguments)}
            text = json.dumps(answer)
        except ValueError as error:
            text = json.dumps({"refusal": str(error)})
        except Exception as error:
            text = json.dumps({"fault": f"{type(error).__name__}: {error}"})
        answers.write(text.encode() + b"\n")
        answers.flush()
    # The owner died without stopping this process.
    shutil.rmtree(scratch, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
