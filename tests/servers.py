"""An HTTP server on loopback that misbehaves on request."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def do_PUT(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if self.server.faults:
            return self.send_error(self.server.faults.pop(0))
        self.server.files[self.path] = data
        self.send_response(201)
        return self.end_headers()

    def do_GET(self):
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((self.path, start))
        fault = server.faults.pop(0) if server.faults else server.always
        if isinstance(server.files.get(self.path), int):
            fault = server.files[self.path]
        if isinstance(fault, int) or self.path not in server.files:
            return self.send_error(fault if isinstance(fault, int) else 404)
        data, start = server.files[self.path], start if server.ranges else 0
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        if server.lengths:
            self.send_header("Content-Length", str(len(data) - start))
        self.send_header("ETag", f'"{hash(data)}"')
        self.end_headers()
        action, count = fault or ("send", len(data))
        self.wfile.write(data[start : start + count])
        if action == "stall":
            server.closing.wait(20)
        if action == "replace":
            server.files[self.path] = data[::-1]
        return None

    def log_message(self, *_):
        pass


class FlakyServer(ThreadingHTTPServer):
    """A fault is a status, or ("drop" | "stall" | "replace", the bytes to send first).

    A status in place of a file is that file's lasting fault.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.faults, self.always = {}, [], [], None
        self.ranges = self.lengths = True
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass  # clients hang up on purpose

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
