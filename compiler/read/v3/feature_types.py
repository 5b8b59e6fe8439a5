"""These types have moved to `feature_reader`."""

from plan_compiler.read.v3.feature_reader import *  # noqa: F403
