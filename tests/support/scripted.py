"""A model server that says what a test tells it to. It stands in for a model in tests only."""

import json
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ROLE_BY_TOOL = {"select_rules": "architect", "apply_fix": "worker", "keep_fix": "auditor"}


def completion(message, finish_reason="stop", tokens=10):
    return {
        "choices": [{"message": {"role": "assistant", **message}, "finish_reason": finish_reason}],
        "usage": {"prompt_tokens": 100, "completion_tokens": tokens},
    }


def calls(*named):
    made = [
        {"id": f"c{n}", "function": {"name": name, "arguments": json.dumps(arguments)}}
        for n, (name, arguments) in enumerate(named)
    ]
    return completion({"tool_calls": made}, "tool_calls")


def call(tool, **arguments):
    return calls((tool, arguments))


def prose(words):
    return completion({"content": words})


def select(*names):
    return call("select_rules", rule_ids=list(names), plan="fix it")


def script(body):
    return call("apply_fix", fix_script=body, summary="my script")


SCAN = call("run_stig_scan")
FINISH = call("finish", summary="done")
VENDOR = call("apply_vendor_fix")
CHECK = call("check_health")
KEEP = call("keep_fix", reason="it works")
REVERT = call("revert_last_fix", reason="it does not work")


def last_message(request):
    return request["messages"][-1]["content"]


def whole_text(request):
    return "\n".join(message["content"] for message in request["messages"])


class ScriptedServer:
    """Each role has a list of replies, and the last one repeats.

    A reply is a completion, a (status, body) pair, or a function from the request to either.
    """

    def __init__(self):
        self.replies = {}
        self.requests = defaultdict(list)
        self.headers = []
        self.page_headers = {}
        self.pages = {"/v1/models": {"data": [{"id": "scripted"}]}}
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                page = outer.pages.get(self.path, (404, "not found"))
                self.answer(page(None) if callable(page) else page)

            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                if not self.path.endswith("/chat/completions"):
                    outer.page_headers[self.path] = self.headers
                    page = outer.pages.get(self.path, lambda _: (404, "not found"))
                    return self.answer(page(request))
                outer.headers.append(dict(self.headers))
                return self.answer(outer._reply(request))

            def answer(self, reply):
                status, body = reply if isinstance(reply, tuple) else (200, reply)
                data = (body if isinstance(body, str) else json.dumps(body)).encode()
                self.send_response(status)
                self.send_header("Content-Length", str(len(data)))
                self.end_headers()
                self.wfile.write(data)

            def log_message(self, *_):
                pass

        self._http = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def play(self, **replies):
        self.replies = {role: list(listed) for role, listed in replies.items()}

    def pose_as_vllm(self, context=8192):
        """With a tokenizer that makes a token of every three characters."""

        def tokenize(request):
            size = len(
                request.get("prompt") or json.dumps([request["messages"], request.get("tools")])
            )
            return {"count": size // 3, "tokens": [0] * (size // 3)}

        self.pages["/v1/models"] = {"data": [{"id": "org/scripted", "max_model_len": context}]}
        self.pages["/tokenize"] = tokenize

    def pose_as_llama_cpp(self, template="{{ tools }}"):
        entry = {"id": "scripted", "owned_by": "llamacpp", "meta": {"n_ctx": 8192}}
        self.pages |= {
            "/health": {"status": "ok"},
            "/v1/models": {"data": [entry]},
            "/props": {"chat_template": template},
            "/apply-template": lambda request: {"prompt": whole_text(request)},
            "/tokenize": lambda request: {"tokens": request.get("content", "").split()},
        }

    def _reply(self, request):
        offered = [tool["function"]["name"] for tool in request.get("tools", ())]
        role = next((ROLE_BY_TOOL[name] for name in offered if name in ROLE_BY_TOOL), "anyone")
        self.requests[role].append(request)
        queue = self.replies[role]
        reply = queue.pop(0) if len(queue) > 1 else queue[0]
        return reply(request) if callable(reply) else reply

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._http.shutdown()
        self._http.server_close()
