"""Talks to a kernel's loopback ports from their own network host: ENDPOINT KEY."""

import socket
import sys
from contextlib import closing

from jupyter_slots.core.channels import CurveEndpoint
from tests.agent.harness import Client

GREETING = b"\xff" + bytes(8) + b"\x7f\x03\x00"  # enough for ZeroMQ to name its mechanism

endpoint = CurveEndpoint.model_validate_json(sys.argv[1])
with closing(Client(endpoint, sys.argv[2])) as client:
    print(client.run("6 * 7"))

with socket.create_connection(("127.0.0.1", endpoint.ports["iopub"]), timeout=60) as plain:
    plain.sendall(GREETING)
    if b"CURVE" in plain.makefile("rb").read(32):
        print("only with the key")
