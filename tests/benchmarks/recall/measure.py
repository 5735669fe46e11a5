"""Measures how often `toolcell conversations search` finds the passage that a question is about.

Each line of passages.txt is said to the agent. A file of questions names the line that answers each,
and is model-labelled. The embedding model is all-MiniLM-L6-v2, served from this process.

    pip install huggingface_hub numpy onnxruntime 'tokenizers<1'
    python tests/benchmarks/recall/measure.py target/release/toolcell [held_out.tsv]
"""

import csv
import json
import subprocess
import sys
import tempfile
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

HERE = Path(__file__).parent
# This is sentence-transformers/all-MiniLM-L6-v2, converted to ONNX.
MODEL = "Xenova/all-MiniLM-L6-v2"
MAX_TOKENS = 256
METHODS = {"keywords": ["--by", "keywords"], "vectors": ["--by", "meaning"], "fused": []}


class Embedder:
    def __init__(self) -> None:
        self.session = onnxruntime.InferenceSession(hf_hub_download(MODEL, "onnx/model.onnx"))
        self.tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
        self.tokenizer.no_padding()
        self.tokenizer.enable_truncation(MAX_TOKENS)

    def embed(self, text: str) -> list[float]:
        """Returns the mean of the tokens' vectors, which is how this model was trained."""
        ids = numpy.array([self.tokenizer.encode(text).ids], dtype=numpy.int64)
        inputs = {
            "input_ids": ids,
            "attention_mask": numpy.ones_like(ids),
            "token_type_ids": numpy.zeros_like(ids),
        }
        return [float(value) for value in self.session.run(None, inputs)[0][0].mean(axis=0)]


def serve(embedder: Embedder) -> str:
    """Serves embeddings, and a chat model that always says "ok". Returns the base URL."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.path == "/v1/embeddings":
                texts = enumerate(request["input"])
                data = [{"index": at, "embedding": embedder.embed(text)} for at, text in texts]
                kind, body = "application/json", json.dumps({"data": data})
            else:
                chunk = {"choices": [{"delta": {"content": "ok"}, "finish_reason": "stop"}]}
                kind, body = "text/event-stream", f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n"
            self.send_response(200)
            self.send_header("content-type", kind)
            self.end_headers()
            self.wfile.write(body.encode())

        def log_message(self, format: str, *args: object) -> None:
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_port}/v1"


class Toolcell:
    def __init__(self, program: Path, home: Path) -> None:
        self.program, self.home = program, home

    def run(self, *arguments: str, typed: str = "") -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [self.program, *arguments],
            input=typed,
            cwd=self.home,
            env={"HOME": str(Path.home()), "TOOLCELL_HOME": str(self.home)},
            capture_output=True,
            text=True,
            check=True,
        )

    def rank(self, passage: str, question: str, flags: list[str]) -> float:
        """Returns the passage's place among the first ten hits, or infinity."""
        searched = self.run("conversations", "search", "--json", "-n", "10", *flags, question)
        if searched.stderr:
            sys.exit(f"the search was not whole: {searched.stderr}")
        texts = [hit["text"] for hit in json.loads(searched.stdout)]
        return texts.index(passage) + 1 if passage in texts else float("inf")


def print_row(kind: str, method: str, ranks: list[float]) -> None:
    first, top_five = (sum(rank <= most for rank in ranks) for most in (1, 5))
    mean = sum(1 / rank for rank in ranks) / len(ranks)
    print(f"| {kind} ({len(ranks)}) | {method} | {first} | {top_five} | {mean:.2f} |")


def main(program: Path, questions_name: str = "questions.tsv") -> None:
    passages = (HERE / "passages.txt").read_text().splitlines()
    with (HERE / questions_name).open() as file:
        questions = list(csv.DictReader(file, delimiter="\t"))
    url = serve(Embedder())
    with tempfile.TemporaryDirectory() as home:
        toolcell = Toolcell(program, Path(home))
        config = f'[embeddings]\nmodel = "{MODEL}"\nbase_url = "{url}"\n'
        (toolcell.home / "config.toml").write_text(config)
        typed = "".join(f"{passage}\n/new\n" for passage in passages)
        toolcell.run("agent", "--model", "ok", "--base-url", url, typed=typed)
        toolcell.run("conversations", "index")
        ranks = {
            method: [
                toolcell.rank(passages[int(row["passage"]) - 1], row["question"], flags)
                for row in questions
            ]
            for method, flags in METHODS.items()
        }
    print("| Questions | Method | First | In the first 5 | MRR at 10 |\n|---|---|---|---|---|")
    for kind in ("paraphrased", "exact", "all"):
        for method, places in ranks.items():
            pairs = zip(places, questions, strict=True)
            print_row(kind, method, [place for place, row in pairs if kind in (row["kind"], "all")])


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve(), *sys.argv[2:])
