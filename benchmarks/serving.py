"""kcl serve beside a plain Starlette handler that calls `predict`, with the flowers as requests.

python -m benchmarks.serving MODEL FLOWERS
"""

import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

REQUESTS = 96
ROUNDS = 3


def serve_plainly(model: str) -> None:
    from kcl.backend.startup import import_tensorflow_quietly

    import_tensorflow_quietly()
    from starlette.applications import Starlette
    from starlette.concurrency import run_in_threadpool
    from starlette.requests import Request
    from starlette.responses import JSONResponse
    from starlette.routing import Route

    import kcl
    from kcl.web.running import address_of, listening_on, run

    learner = kcl.Learner.load(model)

    async def predict(request: Request) -> JSONResponse:
        [prediction] = await run_in_threadpool(learner.predict, await request.body())
        return JSONResponse({"label": prediction.label, "score": prediction.score})

    listener = listening_on("127.0.0.1", 0)
    print(address_of(listener), flush=True)
    run(Starlette(routes=[Route("/predict", predict, methods=["POST"])]), listener)


def seconds_of(port: int, files: list[bytes]) -> list[float]:
    connection = HTTPConnection("127.0.0.1", port)
    seconds = []
    for file in files:
        start = time.perf_counter()
        connection.request("POST", "/predict", file)
        response = connection.getresponse()
        response.read()
        assert response.status == 200
        seconds.append(time.perf_counter() - start)
    return seconds


def measure(port: int, files: list[bytes]) -> tuple[float, float]:
    """The median milliseconds of one client, and the photos a second of sixteen."""
    latency = 1000 * statistics.median(seconds_of(port, files[:30]))
    start = time.perf_counter()
    with ThreadPoolExecutor(16) as clients:
        list(clients.map(lambda first: seconds_of(port, files[first::16]), range(16)))
    return latency, len(files) / (time.perf_counter() - start)


def main(model: str, flowers: Path) -> None:
    files = [path.read_bytes() for path in sorted(flowers.glob("*/*.jpg"))[::3][:REQUESTS]]
    commands = {
        "kcl serve": ["kcl.serve", f"--model={model}", "--port=0"],
        "plain": ["benchmarks.serving", model],
    }
    servers = {
        name: subprocess.Popen([sys.executable, "-m", *command], stdout=subprocess.PIPE)
        for name, command in commands.items()
    }
    try:
        ports = {
            name: int(each.stdout.readline().split(b":")[-1]) for name, each in servers.items()
        }
        # They take turns, and the first round only warms them up.
        rounds = [
            {name: measure(port, files) for name, port in ports.items()} for _ in range(ROUNDS + 1)
        ]
    finally:
        for server in servers.values():
            server.terminate()
    for name in servers:
        latencies, rates = zip(*(each[name] for each in rounds[1:]), strict=True)
        print(
            f"{name}: {statistics.median(latencies):.1f} ms for one client, "
            f"{statistics.median(rates):.1f} photos a second for 16"
        )


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2])) if sys.argv[2:] else serve_plainly(sys.argv[1])
