"""What another Unix user gets of a lab. The system's Python runs this, since the tests' own may be private.

It is given a folder, pids and the servers' ports, all of them the lab's, and prints what it could do as JSON.
"""

import contextlib
import json
import os
import socket
import struct
import sys


def read_and_write(folder, pids):
    read, writable = {}, []
    paths = [f"/proc/{pid}/{name}" for pid in pids for name in ("cmdline", "environ")]
    for parent, folders, files in os.walk(folder):
        paths += (os.path.join(parent, name) for name in folders + files)
    for path in paths:
        with contextlib.suppress(OSError), open(path, "rb") as file:
            read[path] = file.read().decode(errors="replace")
        if os.access(path, os.W_OK):
            writable.append(path)
    return read, writable


def ask_redis(port):
    with socket.create_connection(("127.0.0.1", port), 30) as link, link.makefile() as replies:
        link.sendall(b"GET pilotq:format\r\nSET pilotq:wish down\r\n")
        return [replies.readline().split()[0] for _ in range(2)]


def enters_rabbitmq(port):
    """As the account that a RabbitMQ has by default."""
    login = struct.pack(">HHI", 10, 11, 0) + b"\x05PLAIN" + struct.pack(">I", 12) + b"\0guest\0guest\x05en_US"
    with socket.create_connection(("127.0.0.1", port), 30) as link, link.makefile("rb") as replies:
        link.sendall(b"AMQP\0\0\x09\x01")
        replies.read(struct.unpack(">BHI", replies.read(7))[2] + 1)
        link.sendall(struct.pack(">BHI", 1, 0, len(login)) + login + b"\xce")
        with contextlib.suppress(ConnectionResetError):
            return replies.read(11)[7:] == struct.pack(">HH", 10, 30)
    return False


if __name__ == "__main__":
    given = json.loads(sys.argv[1])
    read, writable = read_and_write(given["folder"], given["pids"])
    servers = {"redis": ask_redis(given["redis"]), "rabbitmq": enters_rabbitmq(given["amqp"])}
    print(json.dumps({"uid": os.getuid(), "read": read, "writable": writable, **servers}))
