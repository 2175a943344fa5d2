"""Small servers on loopback, for watching what a client sends. None of them is a cluster."""

import base64
import contextlib
import datetime
import http.server
import ipaddress
import json
import select
import socket
import ssl
import threading

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

PEM = serialization.Encoding.PEM


class Authority:
    def __init__(self, name):
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = x509.Name.from_rfc4514_string(f"CN={name}")
        self.pem = self._sign(self._name, self._key, x509.BasicConstraints(True, None))

    def issue(self, name, *hosts):
        """A certificate and its key."""
        key = ec.generate_private_key(ec.SECP256R1())
        names = [
            x509.IPAddress(ipaddress.ip_address(host)) if host[0].isdigit() else x509.DNSName(host)
            for host in hosts or [name]
        ]
        subject = x509.Name.from_rfc4514_string(f"CN={name}")
        plain = key.private_bytes(
            PEM, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
        )
        return self._sign(subject, key, x509.SubjectAlternativeName(names)), plain.decode()

    def serving(self, folder, *hosts):
        """TLS for a server that also takes this authority's client certificates."""
        (pair := folder / "server.pem").write_text("".join(self.issue("server", *hosts)))
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(pair)
        tls.load_verify_locations(cadata=self.pem)
        tls.verify_mode = ssl.CERT_OPTIONAL
        return tls

    def _sign(self, subject, key, extension):
        now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
        serial = x509.random_serial_number()
        builder = x509.CertificateBuilder(
            self._name, subject, key.public_key(), serial, now - day, now + day
        )
        signed = builder.add_extension(extension, False).sign(self._key, hashes.SHA256())
        return signed.public_bytes(PEM).decode()


class Listener:
    """Calls `serve(connection)` on a thread for each connection."""

    def __init__(self, serve, tls=None):
        self._serve, self._tls = serve, tls
        self._socket = socket.create_server(("127.0.0.1", 0))
        self.port = self._socket.getsockname()[1]
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                connection = self._socket.accept()[0]
                connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=self._run, args=[connection], daemon=True).start()

    def _run(self, connection):
        with contextlib.suppress(OSError), connection:
            if self._tls:
                connection = self._tls.wrap_socket(connection, server_side=True)
            with connection:
                self._serve(connection)


class Request(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server(self)

    do_POST = do_CONNECT = do_GET

    def reply(self, body, status=200, **headers):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response_only(status)
        own = {"Date": self.date_time_string(), "Content-Type": "application/json"}
        if self.close_connection:
            own["Connection"] = "close"
        for name, value in (own | {"Content-Length": len(data)} | headers).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)


def web(answer, tls=None):
    """Calls `answer(request)` for each request."""
    return Listener(lambda connection: Request(connection, ("", 0), answer), tls)


def http_proxy(note, tls=None):
    """Tunnels to the port that is asked for, but always on loopback."""

    def answer(request):
        login = base64.b64decode(request.headers.get("Proxy-Authorization", "")[6:]).decode()
        note(request.path, login)
        request.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        request.close_connection = True
        _relay(request.connection, int(request.path.rpartition(":")[2]))

    return web(answer, tls)


def socks_proxy(note):
    """Likewise, by RFC 1928 and RFC 1929."""

    def serve(connection):
        def read(size):
            return connection.recv(size, socket.MSG_WAITALL)

        def counted():
            return read(read(1)[0])

        read(1)
        login, method = "", 2 if 2 in counted() else 0
        connection.sendall(bytes([5, method]))
        if method:
            read(1)
            login = f"{counted().decode()}:{counted().decode()}"
            connection.sendall(b"\x01\x00")
        host = counted().decode() if read(4)[3] == 3 else socket.inet_ntoa(read(4))
        port = int.from_bytes(read(2))
        note(f"{host}:{port}", login)
        connection.sendall(b"\x05\x00\x00\x01" + bytes(6))
        _relay(connection, port)

    return Listener(serve)


def _relay(client, port):
    with socket.create_connection(("127.0.0.1", port)) as server:
        while True:
            for ready in select.select([client, server], [], [])[0]:
                if not (data := ready.recv(1 << 16)):
                    return
                (server if ready is client else client).sendall(data)
