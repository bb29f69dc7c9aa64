#!/usr/bin/python3
"""Runs on the lab, and prints all that reaches its FIFO and its sockets in the current folder."""

import os
import select
import socket

os.mkfifo("fifo")
fifo = os.open("fifo", os.O_RDWR)
sockets = []
for address in ("socket", "\0listener"):
    sockets.append(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
    sockets[-1].bind(address)
while True:
    for ready in select.select([fifo, *(one.fileno() for one in sockets)], [], [])[0]:
        os.write(1, os.read(ready, 4096))
