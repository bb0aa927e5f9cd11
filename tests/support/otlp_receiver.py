"""OTLP receivers, for HTTP and gRPC, that decode what they are sent with OpenTelemetry's own protobuf classes.

with OtlpReceiver() as receiver:
    start_worker(OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url)
    ...
    receiver.spans
"""

import gzip
import os
import threading
import zlib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import (
    ExportTraceServiceRequest,
    ExportTraceServiceResponse,
)


@dataclass(frozen=True)
class Received:
    name: str
    trace: str
    id: str
    parent: str
    kind: int
    started_ns: int
    ended_ns: int
    failed: bool
    attributes: dict
    resource: dict

    @property
    def operation(self):
        return self.name.partition(" ")[0]


def decode(body, named=""):
    """Its spans, or those whose names begin so."""
    return [
        Received(
            span.name,
            span.trace_id.hex(),
            span.span_id.hex(),
            span.parent_span_id.hex(),
            span.kind,
            span.start_time_unix_nano,
            span.end_time_unix_nano,
            span.status.code == span.status.STATUS_CODE_ERROR,
            _attributes(span),
            _attributes(group.resource),
        )
        for group in ExportTraceServiceRequest.FromString(body).resource_spans
        for scope in group.scope_spans
        for span in scope.spans
        if span.name.startswith(named)
    ]


def _attributes(holder):
    return {pair.key: _value(pair.value) for pair in holder.attributes}


def _value(value):
    kind = value.WhichOneof("value")
    return (
        [_value(item) for item in value.array_value.values] if kind == "array_value" else getattr(value, kind)
    )


class OtlpReceiver(ThreadingHTTPServer):
    """Set `status` to make it refuse. It keeps only what it accepts."""

    def __init__(self, status=200, tls=None, decodes=True):
        """`tls` is a server's SSLContext. Unless it `decodes`, it has only `bodies`, and no `spans`."""
        super().__init__(("127.0.0.1", 0), _Handler)
        self._scheme = "https" if tls else "http"
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.status, self.decodes = status, decodes
        self.spans = []
        self.bodies = []
        self.requests = []  # the path and headers of each, refused or not

    @property
    def url(self):
        return f"{self._scheme}://127.0.0.1:{self.server_port}"

    @property
    def distinct(self):
        return list({span.id: span for span in self.spans}.values())

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class GrpcReceiver:
    """A real gRPC server with OTLP's trace service. Set `refusal` to a text to make it refuse with that."""

    def __init__(self):
        os.environ.setdefault("GRPC_ENABLE_FORK_SUPPORT", "0")  # tests start processes while it serves
        import grpc
        from opentelemetry.proto.collector.trace.v1 import trace_service_pb2_grpc as service

        self.spans, self.bodies, self.requests, self.refusal = [], [], [], None
        self._refused = grpc.StatusCode.UNAUTHENTICATED
        self._server = grpc.server(ThreadPoolExecutor(2))
        service.add_TraceServiceServicer_to_server(self, self._server)
        self.url = f"http://127.0.0.1:{self._server.add_insecure_port('127.0.0.1:0')}"

    def Export(self, request, context):
        self.requests.append(("Export", dict(context.invocation_metadata())))
        if self.refusal:
            context.abort(self._refused, self.refusal)
        self.bodies.append(body := request.SerializeToString())
        self.spans.extend(decode(body))
        return ExportTraceServiceResponse()

    def __enter__(self):
        self._server.start()
        return self

    def __exit__(self, *_):
        self._server.stop(None).wait()


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver, body = self.server, self.rfile.read(int(self.headers["Content-Length"]))
        inflate = {"gzip": gzip.decompress, "deflate": zlib.decompress, None: bytes}
        body = inflate[self.headers["Content-Encoding"]](body)
        status = receiver.status if self.headers["Content-Type"] == "application/x-protobuf" else 415
        if status == 200:
            receiver.bodies.append(body)
            receiver.spans.extend(decode(body) if receiver.decodes else ())
        receiver.requests.append((self.path, self.headers))
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass
