"""Starts servers on loopback, for the benchmarks and the tests."""

import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


@dataclass
class Running:
    process: subprocess.Popen[bytes]
    port: int
    output: IO[bytes]

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}/v1"

    def get(self, path: str) -> str:
        with _DIRECT.open(f"http://127.0.0.1:{self.port}{path}", timeout=600) as response:
            return response.read().decode()

    def log(self) -> str:
        """Gives all that it has printed so far."""
        with open(self.output.name, errors="replace") as file:
            return file.read()

    def metric(self, name: str) -> float:
        lines = (line.rpartition(" ") for line in self.get("/metrics").splitlines())
        return sum(float(value) for key, _, value in lines if key == name)

    def resident_mib(self) -> float:
        with open(f"/proc/{self.process.pid}/status") as status:
            return next(int(it.split()[1]) for it in status if it.startswith("VmRSS")) / 1024


@contextmanager
def running(
    command: Sequence[object], environment: Mapping[str, str] | None = None
) -> Iterator[Running]:
    """Runs a server that takes `--port`, from the time that its `/health` answers."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = [*map(str, command), "--port", str(port)]
    with (
        tempfile.NamedTemporaryFile() as output,
        subprocess.Popen(words, stdout=output, stderr=output, env=environment) as process,
    ):
        server = Running(process, port, output)
        try:
            while not _is_healthy(server):
                if process.poll() is not None:
                    raise RuntimeError(f"{words[0]} has ended:\n{server.log()}")
                time.sleep(0.05)
            yield server
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def _is_healthy(server: Running) -> bool:
    try:
        server.get("/health")
    except OSError:
        return False
    return True
