"""Stand between a client and a server on loopback, to delay requests and count the answers' bytes.

The answers never leave the kernel, so it takes little of the cores that it shares with both.
"""

import fcntl
import os
import socket
import threading
import time
from contextlib import closing, suppress
from urllib.parse import urlsplit

_PIPE_BYTES = 1 << 20


class Relay:
    def __init__(self, upstream: str, delay: float = 0.0) -> None:
        self._port, self._delay = urlsplit(upstream).port, delay
        self._listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
        self.address = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.sent: list[int] = []
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self) -> None:
        while True:
            ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", self._port))
            for end in ends:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for direction in (self._requests, self._answers):
                threading.Thread(target=direction, args=ends, daemon=True).start()

    def _requests(self, client: socket.socket, server: socket.socket) -> None:
        with suppress(OSError):
            while request := client.recv(1 << 16):
                time.sleep(self._delay)
                server.sendall(request)
        with suppress(OSError):
            server.shutdown(socket.SHUT_RDWR)

    def _answers(self, client: socket.socket, server: socket.socket) -> None:
        out, into = os.pipe()
        with suppress(OSError):
            fcntl.fcntl(into, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        with closing(client), closing(server), suppress(OSError):
            while size := os.splice(server.fileno(), into, _PIPE_BYTES):
                self.sent.append(size)
                while size:
                    size -= os.splice(out, client.fileno(), size)
            client.shutdown(socket.SHUT_RDWR)
        os.close(out)
        os.close(into)
