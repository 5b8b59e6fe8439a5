"""The local runner's one run, as a log in memory. `store.py` keeps one in a database."""

from contextlib import AbstractContextManager, nullcontext

from plan_compiler.base.errors import RunError
from plan_compiler.base.words import clipped
from plan_compiler.runtime.compiled import CompiledPlan
from plan_compiler.runtime.saved_runs import SavedRun
from plan_compiler.runtime.state import OtherPlan, RunState


class RunLog:
    """One run. Change it only inside a `transaction`, and use it from one thread at a time."""

    place, name = "this runner", ""
    #: A runner at work looks this often for what other processes have added, if any can.
    poll_seconds: float | None = None

    def __init__(self) -> None:
        #: None until a run has been started.
        self.saved: SavedRun | None = None
        self._state: RunState | None = None

    def state_on(self, plan: CompiledPlan) -> RunState:
        """Return the run as it was last read, on the caller's copy of its plan, or raise `RunError`."""
        if self.saved is None:
            raise RunError(f"no run has been started in {self.place}")
        if self.saved.digest != plan.digest:
            owner = f"plan {clipped(self.saved.digest)}, not to {plan.digest}"
            advice = "to carry it over, call `adopt` on a runner of its own plan"
            raise OtherPlan(f"the run in {self.place} belongs to {owner}; {advice}")
        if self._state is None:
            try:
                self.put(RunState.load(plan, self.saved))
            except RunError as error:
                raise RunError(f"{self.place}: {error}") from None
        assert self._state
        self._state.use(plan)
        return self._state

    def put(self, state: RunState) -> None:
        """Start the run, or go on from one whose log begins with the present one."""
        self._state, self.saved = state, state.saved

    def stop_listening(self) -> None:
        """Let go of the driver that has been following the run's events."""
        if self._state:
            self._state.listener = None

    def read(self, plan: CompiledPlan | None = None) -> None:
        """Bring the run up to date, and store nothing."""

    def transaction(self, plan: CompiledPlan) -> AbstractContextManager[None]:
        """Bring the run up to date, keep other writers out, and then store its new events, even after an error."""
        return nullcontext()

    def claim(self) -> None:
        """Make this the only runner that may start steps, until `release`. Call it inside a transaction."""

    def sign_off(self) -> None:
        """Let another runner claim the run once this transaction is stored, so that no answer comes to nobody."""

    def release(self) -> None:
        """Give up the claim."""

    @property
    def is_live(self) -> bool:
        """Tell whether some runner had the claim when the run was last read."""
        return False

    def has_turn(self, now: float) -> bool:
        """Tell whether a step that may not run beside other runs' steps may start now."""
        return True

    def note_turn(self, *, is_at_work: bool, is_wanted: bool) -> None:
        """Tell other runs whether such a step is at work, or waits to be."""

    def rescue(self, error: RunError) -> RunError:
        """Keep the run somewhere else, now that it cannot be stored, and return the error that says where."""
        return error
