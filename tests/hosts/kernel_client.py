"""Runs cells in a real Jupyter kernel, as a notebook would, and prints what each showed.

The arguments are the kernel's name and then the cells. The kernel is killed once this program's input has ended.
"""

import json
import sys

from jupyter_client.manager import start_new_kernel


def run(client, cell):
    shown = []
    reply = client.execute_interactive(cell, output_hook=lambda message: shown.append(message["content"]), timeout=60)
    stderr = "".join(content["text"] for content in shown if content.get("name") == "stderr")
    return {"status": reply["content"]["status"], "number": reply["content"]["execution_count"], "stderr": stderr}


manager, client = start_new_kernel(kernel_name=sys.argv[1])
try:
    print(json.dumps([run(client, cell) for cell in sys.argv[2:]]), flush=True)
    sys.stdin.read()
finally:
    client.stop_channels()
    manager.shutdown_kernel(now=True)
