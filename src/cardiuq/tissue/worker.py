"""What each MPI rank runs: `python -m cardiuq.tissue.worker RANKS`. See `cardiuq.tissue.launch`."""

import json
import os
import sys
import threading
import time
from queue import SimpleQueue
from typing import IO, Any

from cardiuq.core.errors import InputError
from cardiuq.tissue.launch import LAST, MARK
from cardiuq.tissue.ranks import world
from cardiuq.tissue.simulator import TissueSimulator


def main() -> None:
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)
    try:
        with world(int(sys.argv[1])) as comm:
            try:
                _serve(comm, answers)
            except InputError as error:
                _refuse(answers, error)
                time.sleep(1)  # Ending the other ranks may cut off what is still on its way.
                raise
    except InputError as error:
        _refuse(answers, error)
        sys.exit(2)


def _serve(comm: Any, answers: IO[str]) -> None:
    requests: SimpleQueue[Any] = SimpleQueue()
    busy, simulator = threading.Event(), None
    if comm.rank == 0:
        threading.Thread(target=_listen, args=(requests, busy, answers), daemon=True).start()
    while (request := _next_request(comm, requests)) is not None:
        answer: dict[str, Any] = simulator.answer(request, comm) if simulator else {}
        simulator = simulator or TissueSimulator.from_recipe(request)
        comm.Barrier()
        busy.clear()
        if comm.rank == 0:
            _send(answers, answer)


def _listen(requests: SimpleQueue[Any], busy: threading.Event, answers: IO[str]) -> None:
    pieces = []
    for line in sys.stdin:
        pieces.append(line[1:].rstrip("\n"))
        if line.startswith(LAST):
            busy.set()
            requests.put(json.loads("".join(pieces)))
            pieces.clear()
        else:
            _send(answers, {})
    if busy.is_set():
        os._exit(1)  # Nobody waits for this run. The launcher ends the other ranks.
    requests.put(None)


def _next_request(comm: Any, requests: SimpleQueue[Any]) -> Any:
    request = requests.get() if comm.rank == 0 else None
    # A blocking call would keep a core busy for as long as the ranks are idle.
    arrival, pause_s = comm.Ibarrier(), 1e-4
    while not arrival.Test():
        time.sleep(pause_s := min(1.1 * pause_s, 0.02))
    return comm.bcast(request)


def _refuse(answers: IO[str], error: InputError) -> None:
    _send(answers, {"error": str(error), "key": error.key})


def _send(answers: IO[str], answer: Any) -> None:
    answers.write(f"{MARK}{json.dumps(answer)}\n")
    answers.flush()


if __name__ == "__main__":
    main()
