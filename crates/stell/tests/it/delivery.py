"""Sends SIZE zero bytes to the host's PORT in one WAY, and ends without waiting for an answer."""

import os
import socket
import struct
import sys
import urllib.parse

way, port, size = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])


def dial(variable):
    url = urllib.parse.urlsplit(os.environ[variable])
    return socket.create_connection((url.hostname, url.port))


def expect(length):
    assert len(connection.recv(length, socket.MSG_WAITALL)) == length


def request(target, more=""):
    return f"PUT {target} HTTP/1.1\r\nHost: a\r\n{more}Content-Length: {size}\r\n\r\n".encode()


head = b""
if way == "direct":
    connection = socket.create_connection(("127.0.0.1", port))
elif way == "connect":
    connection = dial("HTTP_PROXY")
    connection.sendall(f"CONNECT localhost:{port} HTTP/1.1\r\n\r\n".encode())
    expect(len(b"HTTP/1.1 200 Connection established\r\n\r\n"))
elif way == "socks":
    connection = dial("HTTP_PROXY")
    connection.sendall(b"\5\1\0" + b"\5\1\0\3\x09localhost" + struct.pack(">H", port))
    expect(2 + 10)
elif way == "http":
    connection = dial("HTTP_PROXY")
    head = request(f"http://localhost:{port}/")
elif way == "pipelined":
    connection = dial("HTTP_PROXY")
    head = f"GET http://localhost:{port}/ HTTP/1.1\r\n\r\n".encode() + request(
        f"http://localhost:{port}/"
    )
elif way == "route":
    connection = dial("MY_BASE_URL")
    head = request("/", f"Authorization: Bearer {os.environ['MY_API_KEY']}\r\n")
elif way == "published":
    listener = socket.create_server(("127.0.0.1", port))
    open("listening", "w").close()
    connection = listener.accept()[0]
connection.sendall(head + bytes(size))
open("sent", "w").close()
os._exit(0)
