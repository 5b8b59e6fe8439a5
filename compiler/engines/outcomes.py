"""These names have moved."""

from plan_compiler.engines.status import RunSummary as RunSummary
from plan_compiler.engines.status import summary_of as summary_of
from plan_compiler.engines.tries import Handler as Handler
from plan_compiler.engines.tries import TryResult as TryResult
from plan_compiler.engines.tries import is_async as is_async
