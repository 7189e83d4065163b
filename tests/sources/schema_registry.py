"""A fake Schema Registry on loopback, with the two GET routes that the client uses."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from urllib.parse import unquote

import fastavro


class FakeSchemaRegistry(ThreadingHTTPServer):
    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.schemas, self.subjects, self.requests = {}, {}, []
        self.named_schemas = {}
        self.outage = None
        """An HTTP status for every response, or "drop" to close the connection."""
        self.not_found_count = 0
        """The number of requests to answer as a replica would that has no schemas yet."""
        self.can_respond = threading.Event()
        self.can_respond.set()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.can_respond.set()
        self.shutdown()
        self.server_close()

    def register(self, schema, subject=None, referenced_subjects=()):
        """Register `schema`, and return a function that encodes a record in the wire format."""
        schema_id, parsed = len(self.schemas) + 1, fastavro.parse_schema(schema, self.named_schemas)
        references = [{"name": name, "subject": name, "version": 1} for name in referenced_subjects]
        self.schemas[schema_id] = {"schema": json.dumps(schema), "references": references}
        self.subjects[subject] = self.schemas[schema_id]

        def encode_message(record):
            data = BytesIO()
            fastavro.schemaless_writer(data, parsed, record)
            return b"\0" + schema_id.to_bytes(4) + data.getvalue()

        return encode_message


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        registry = self.server
        registry.requests.append((self.path, self.headers["Authorization"]))
        registry.can_respond.wait()
        if registry.outage == "drop":
            return
        schema, error_code = None, 404
        if match := re.fullmatch(r"/schemas/ids/(\d+)", self.path):
            if int(match[1]) < 2**31:  # A larger id does not match the real registry's route.
                schema, error_code = registry.schemas.get(int(match[1])), 40403
        elif match := re.fullmatch(r"/subjects/([^/]+)/versions/1(\?.*)?", self.path):
            schema, error_code = registry.subjects.get(unquote(match[1])), 40401
        if len(registry.requests) <= registry.not_found_count:
            schema = None
        if registry.outage:
            schema, error_code = None, registry.outage
        self.send_response(registry.outage or (200 if schema else 404))
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Location", f"{registry.url}/elsewhere")
        self.end_headers()
        self.wfile.write(json.dumps(schema or {"error_code": error_code, "message": "no"}).encode())

    def log_message(self, *_):
        pass
