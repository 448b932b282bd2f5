"""An HTTP server on loopback that misbehaves on request."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Handler(BaseHTTPRequestHandler):
    def _is_admitted(self):
        server = self.server
        server.last_headers = self.headers
        if server.wants_query:
            self.path, _, query = self.path.partition("?")
            if query != server.wants_query:
                self.send_error(403)
                return False
        return True

    def _refuse(self, status):
        self.send_response(status)
        for name, value in self.server.fault_headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def do_PUT(self):
        data = self.rfile.read(int(self.headers["Content-Length"]))
        if not self._is_admitted():
            return None
        if self.server.faults:
            return self._refuse(self.server.faults.pop(0))
        self.server.files[self.path] = data
        self.send_response(201)
        return self.end_headers()

    def do_GET(self):
        if not self._is_admitted():
            return None
        server = self.server
        start = int(self.headers.get("Range", "bytes=0-")[6:-1])
        server.requests.append((self.path, start))
        fault = server.faults.pop(0) if server.faults else server.always
        if fault == "silent":
            return server.closing.wait(20)
        if isinstance(server.files.get(self.path), int):
            fault = server.files[self.path]
        if isinstance(fault, int) or self.path not in server.files:
            return self._refuse(fault if isinstance(fault, int) else server.missing)
        data, start = server.files[self.path], start if server.ranges else 0
        if start and start == len(data):
            server.fault_headers = {"Content-Range": f"bytes */{len(data)}"}
            return self._refuse(416)
        self.send_response(206 if start else 200)
        if start:
            self.send_header("Content-Range", f"bytes {start}-{len(data) - 1}/{len(data)}")
        if server.chunks:
            self.send_header("Transfer-Encoding", "chunked")
        elif server.lengths:
            self.send_header("Content-Length", str(len(data) - start))
        self.send_header("ETag", f'"{hash(data)}"')
        self.end_headers()
        action, count = fault or ("send", len(data))
        body = data[start : start + count]
        if server.chunks:
            body = b"%x\r\n%b\r\n" % (len(body), body) + b"0\r\n\r\n" * (not fault)
        self.wfile.write(body)
        if action == "stall":
            server.closing.wait(20)
        if action == "replace":
            server.files[self.path] = data[::-1]
        return None

    def log_message(self, *_):
        pass


class FlakyServer(ThreadingHTTPServer):
    """A fault is a status, "silent", or ("drop" | "stall" | "replace", the bytes to send first).

    A status in place of a file is that file's lasting fault.
    """

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.files, self.requests, self.faults, self.always = {}, [], [], None
        self.ranges = self.lengths = True
        self.chunks, self.wants_query, self.fault_headers, self.missing = False, None, {}, 404
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def handle_error(self, *_):
        pass  # clients hang up on purpose

    def stop(self):
        self.closing.set()
        self.shutdown()
        self.server_close()
