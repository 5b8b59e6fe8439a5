"""Kinds as pydantic writes them."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BaseModel, Field


class Route(StrEnum):
    BUG = "bug"
    DOCS = "docs"


class Risk(BaseModel):
    level: int = Field(ge=0, le=10)
    note: str | None = None


class Triage(BaseModel):
    """Where a ticket goes."""

    route: Route
    urgent: bool = False
    risk: Risk | None = None


class Approved(BaseModel):
    by: str
    status: Literal["approved"]


class Refused(BaseModel):
    reasons: list[str]
    status: Literal["refused"]


class Decision(BaseModel):
    result: Annotated[Approved | Refused, Field(discriminator="status")]


class Tree(BaseModel):
    label: Literal["leaf", "branch"]
    left: "Tree | None"
    children: list["Tree"] = []


MODELS = {"triage": Triage, "decision": Decision, "tree": Tree}
