"""A `kernelwatch` program that is forked from a Python which has made its imports, as they take most of a job's time.

`warm_cli.py SOCKET` is the server. `warm_cli.py SOCKET ARGUMENT...` has it run a command, with the caller's folder,
environment and standard streams.
"""

import json
import os
import socket
import sys


def ask(address, arguments):
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [b"."], [0, 1, 2])
        server.sendall(json.dumps([arguments, os.getcwd(), dict(os.environ)]).encode() + b"\n")
        return int(server.makefile().read())


def serve(address):
    """Returns only in a fork, which is then ready to run the command."""
    with socket.create_server(address, family=socket.AF_UNIX) as server:
        print("ready", flush=True)
        while True:
            caller = server.accept()[0]
            if os.fork() == 0:
                break
            caller.close()
    with caller:
        for number, stream in enumerate(socket.recv_fds(caller, 1, 3)[1]):
            os.dup2(stream, number)
            os.close(stream)
        arguments, folder, variables = json.loads(caller.makefile().readline())
        if os.fork():
            caller.sendall(str(os.waitstatus_to_exitcode(os.wait()[1])).encode())
            os._exit(0)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.argv = ["kernelwatch", *arguments]


if __name__ == "__main__":
    address, *arguments = sys.argv[1:]
    if arguments:
        sys.exit(ask(address, arguments))
    import gc
    import importlib

    from kernelwatch.cli import main

    for name in "cli.app", "cli.ci", "cli.compare", "report.plot":
        importlib.import_module(f"kernelwatch.{name}")
    importlib.import_module("httpx")
    gc.freeze()
    serve(address)
    main()
