"""The `Cell` class, which runs scripts and acts on the runs in its journal."""

from __future__ import annotations

import functools
import json
import os
import weakref
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Literal

from toolcell import _native, _values
from toolcell._batch import Job, Progress, run_batch
from toolcell._calls import Approve, Calls, answer_name
from toolcell._output import OnOutput, OutputCallbacks
from toolcell._result import Result
from toolcell._session import Session
from toolcell._tool import Tool

if TYPE_CHECKING:
    from toolcell._signature import Signature

# The config file and the profile to read. None means the usual one.
Source = tuple[str | os.PathLike[str] | None, str | None]


class Cell:
    """Runs scripts, each in a fresh sandbox or in that of its session. Runs may overlap.

    `tools` are your functions, sync or async. `only_tools` is the command line's `--tools`, and
    the other options are its other flags and the config's tables: `workspace="data"`,
    `backend="docker"`, `timeout=30`, `mcp={"git": {"command": "mcp-server-git"}}`. `--with` is
    `with_=["rich"]`.

    `approve`, sync or async, gets each call that needs approval as a dict with its `tool` and
    `arguments`. It returns True, "run" or "always" to approve, False to deny, or None to leave the
    run pending. `home` is where the journal is kept.

    It reads no config file and no variable. `Cell.from_config` does.
    """

    def __init__(
        self,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        *,
        only_tools: Sequence[str] | None = None,
        approve: Approve | None = None,
        home: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        self._open(None, tools, only_tools, approve, home, options)

    @classmethod
    def from_config(
        cls,
        path: str | os.PathLike[str] | None = None,
        *,
        tools: Iterable[Callable[..., Any] | Tool] = (),
        only_tools: Sequence[str] | None = None,
        approve: Approve | None = None,
        home: str | os.PathLike[str] | None = None,
        profile: str | None = None,
        **options: Any,
    ) -> Cell:
        """Make a cell with the settings that the `toolcell` command would use.

        It reads the `TOOLCELL_*` variables, and the config file at `path` or else the usual one of
        the home or profile. `options` win over both, as flags do. A file that cannot be read, or a
        bad setting, raises ValueError.
        """
        cell = cls.__new__(cls)
        cell._open((path, profile), tools, only_tools, approve, home, options)
        return cell

    def _open(
        self,
        source: Source | None,
        tools: Iterable[Callable[..., Any] | Tool],
        only_tools: Sequence[str] | None,
        approve: Approve | None,
        home: str | os.PathLike[str] | None,
        options: Mapping[str, Any],
        build: Callable[..., _native.Cell] = _native.Cell,
    ) -> None:
        signatures = [_signature(tool) for tool in tools]
        self._calls = Calls(signatures)
        declarations = json.dumps([signature.declaration for signature in signatures])
        options = {"with" if name == "with_" else name: value for name, value in options.items()}
        settings = _values.dumps_request({**options, "tools": only_tools})
        ask = functools.partial(self._calls.ask, approve) if approve else None
        dispatch = self._calls.dispatch
        self._native = build(settings, source, home, declarations, dispatch, ask)
        # A run without effects is recorded a moment after it ends, and Python may exit by then.
        weakref.finalize(self, self._native.flush)

    def run(
        self,
        /,
        code: str = "",
        *,
        session: str | None = None,
        reset: bool = False,
        input: str | None = None,
        args: Sequence[str] | None = None,
        inputs: Mapping[str, Any] | None = None,
        files: _values.Files | None = None,
        on_stdout: OnOutput = None,
        on_stderr: OnOutput = None,
        **limits: Any,
    ) -> Result:
        """Run a script. `limits` tighten the cell's own: `timeout=5`, `tools=["read_file"]`.
        Pass `lang="javascript"` or `lang="typescript"` for a script that is not Python.

        `inputs` become global variables. `files` go into /mnt/data: a dict of each name's bytes,
        text or Path, or a list of Paths. `on_stdout` and `on_stderr`, sync or async, get the output
        as it is printed. With `tests` or `cases`, the script is graded as a batch's job is.

        The arguments may come straight from a model. A mistake in them is a result that says what
        is wrong, as a script that fails is, and a `timeout` above the cell's is lowered to it. Bad
        settings of the cell raise ValueError, and a sandbox that cannot start raises BackendError.
        Ctrl-C stops the script.
        """
        limits.update(code=code, session=session, reset=reset, input=input, args=args)
        limits.update(inputs=inputs, files=files)
        run, output = self._prepare(limits, on_stdout, on_stderr)
        return self._finish(run, output)

    async def arun(
        self,
        /,
        code: str = "",
        *,
        session: str | None = None,
        reset: bool = False,
        input: str | None = None,
        args: Sequence[str] | None = None,
        inputs: Mapping[str, Any] | None = None,
        files: _values.Files | None = None,
        on_stdout: OnOutput = None,
        on_stderr: OnOutput = None,
        **limits: Any,
    ) -> Result:
        """Run a script as `run` does, without blocking the event loop.

        Async tools run on the caller's loop, and cancelling the call stops the script.
        """
        limits.update(code=code, session=session, reset=reset, input=input, args=args)
        limits.update(inputs=inputs, files=files)
        run, output = self._prepare(limits, on_stdout, on_stderr)
        return await self._afinish(run, output)

    def session(self, name: str | None = None) -> Session:
        """Return the handle of a session, which need not exist yet. By default it is a new one."""
        return Session(self, name)

    def check(self, code: str) -> dict[str, Any]:
        """Look for mistakes in a script's tool calls without running it, as `toolcell check` does.

        The report has `errors`, `warnings`, and the tools with `side_effects` that it names.
        """
        report: dict[str, Any] = json.loads(self._native.check(code))
        return report

    def batch(
        self,
        jobs: Iterable[Job],
        *,
        progress: Callable[[Progress], object] | None = None,
        concurrency: int | None = None,
        out: str | os.PathLike[str] | None = None,
        resume: bool = False,
    ) -> Generator[Result, None, None]:
        """Run many scripts, each in a fresh sandbox, and yield their results as they end.

        A job is its code, or a dict like a line of `toolcell batch`. Each result has its job's
        `id`, which by default is its position from 0. A bad job gets an error result, and the rest
        run. Jobs are taken from `jobs` only as there is room for them, so it may be endless.
        Closing the generator, or Ctrl-C, interrupts the jobs that are running.

        `progress` is called with a `Progress` before each result is yielded. With `out`, results
        are also written to that file, and `resume` then skips the jobs that have one there and
        repeats no write of those that were cut off. Each job then needs an `id` of its own.
        """
        if isinstance(jobs, str | bytes | Mapping):
            raise TypeError("jobs must be a list or another iterable of jobs, and not one job")
        if concurrency is not None and concurrency < 1:
            raise ValueError("a batch's concurrency must be at least 1")
        open_batch = functools.partial(self._native.batch, concurrency, out, resume)
        return run_batch(open_batch, self._calls, jobs, progress, needs_ids=out is not None)

    def answer(self, question: Mapping[str, Any], answer: bool | str) -> None:
        """Answer a pending result's `approval`, as `approve` would. Then `resume` the run."""
        self._native.answer(json.dumps(dict(question)), answer_name(answer))

    def resume(
        self, run_id: str, *, done: Mapping[int, Any] | None = None, not_done: Iterable[int] = ()
    ) -> Result:
        """Go on with a run that is pending, was stopped or crashed, repeating no finished write.

        Each write whose outcome is unknown must be in `done`, with its result, or in `not_done`.
        """
        return self._finish(self._resumption(run_id, done, not_done))

    async def aresume(
        self, run_id: str, *, done: Mapping[int, Any] | None = None, not_done: Iterable[int] = ()
    ) -> Result:
        """Go on with a run as `resume` does, without blocking the event loop."""
        return await self._afinish(self._resumption(run_id, done, not_done))

    def show(self, run_id: str) -> dict[str, Any]:
        """Return the run's script, calls and result, as `toolcell runs show --json` prints them."""
        run: dict[str, Any] = json.loads(self._native.show(run_id))
        return run

    def diff(self, run_id: str) -> str:
        """Return what the run changed in its workspace, as a unified diff."""
        return self._native.diff(run_id)

    def apply(self, run_id: str) -> dict[str, Any]:
        """Make the changes to files that a dry run has stored, without running its script again.

        The report lists the paths as `applied`, and as `not_called` the tools whose writes the dry
        run skipped and this does not make. If a file has changed since, or there is nothing to
        apply, it changes nothing and raises ValueError. The run can then be undone.
        """
        report: dict[str, Any] = json.loads(self._native.apply(run_id))
        return report

    def undo(
        self, run_id: str, *, keep_edits: bool = False, dry_run: bool = False
    ) -> dict[str, Any]:
        """Restore the run's files and compensate its writes. Look at the report's `not_undone`.

        If a file was edited since, it raises ValueError, or with `keep_edits` leaves that file.
        With `dry_run` it changes nothing, and the report has the `diff` that it would make.
        """
        run_id = self.show(run_id)["run_id"]
        undo = self._native.preview_undo if dry_run else self._native.undo
        with self._calls.serving(run_id, None):
            report: dict[str, Any] = json.loads(undo(run_id, keep_edits))
        return report

    def _prepare(
        self, arguments: dict[str, Any], on_stdout: OnOutput, on_stderr: OnOutput
    ) -> tuple[_native.Run, OutputCallbacks | None]:
        output = None
        try:
            encoded = _values.dumps_request(arguments)
            if on_stdout or on_stderr:
                if not all(
                    listener is None or callable(listener) for listener in (on_stdout, on_stderr)
                ):
                    raise TypeError("on_stdout and on_stderr must be functions")
                output = OutputCallbacks(self._calls, on_stdout, on_stderr)
        except (TypeError, ValueError, RecursionError) as error:
            return self._native.refuse(str(error)), None
        return self._native.prepare(encoded, output), output

    def _resumption(
        self, run_id: str, done: Mapping[int, Any] | None, not_done: Iterable[int]
    ) -> _native.Run:
        results = json.dumps(list((done or {}).items()), allow_nan=False)
        return self._native.resumption(run_id, results, list(not_done))

    def _finish(self, run: _native.Run, output: OutputCallbacks | None = None) -> Result:
        with self._calls.serving(run.id, None):
            parts = run.finish()
        if output:
            output.raise_failure()
        return Result(*parts)

    async def _afinish(self, run: _native.Run, output: OutputCallbacks | None = None) -> Result:
        import asyncio

        loop = asyncio.get_running_loop()
        ended: asyncio.Future[_native._Parts | Exception] = loop.create_future()
        with self._calls.serving(run.id, loop):
            run.start(lambda outcome: loop.call_soon_threadsafe(ended.set_result, outcome))
            try:
                outcome = await asyncio.shield(ended)
            except asyncio.CancelledError:
                run.interrupt()
                await asyncio.shield(ended)
                raise
        if isinstance(outcome, Exception):
            raise outcome
        if output:
            output.raise_failure()
        return Result(*outcome)

    def tool_definition(
        self, form: Literal["openai", "openai-responses", "anthropic"] = "openai"
    ) -> dict[str, Any]:
        """Return the definition of `execute_code` for a model's list of `tools`.

        Pass the arguments of the model's calls to `run`.
        """
        description, schema = json.loads(self._native.definition())
        named = {"name": "execute_code", "description": description}
        forms: dict[str, dict[str, Any]] = {
            "openai": {"type": "function", "function": {**named, "parameters": schema}},
            "openai-responses": {
                "type": "function",
                **named,
                "parameters": schema,
                "strict": False,
            },
            "anthropic": {**named, "input_schema": schema},
        }
        if form not in forms:
            raise ValueError(f"the form must be one of {', '.join(forms)}")
        return forms[form]

    def close(self) -> None:
        """End the sessions, or with `keep_sessions` save them, and let mounted servers exit."""
        self._native.close()

    def __enter__(self) -> Cell:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _signature(tool: Callable[..., Any] | Tool) -> Signature:
    # The import waits until a tool needs it, since importing pydantic takes longer than many runs.
    from toolcell._signature import Signature

    return Signature(tool if isinstance(tool, Tool) else Tool(tool))
