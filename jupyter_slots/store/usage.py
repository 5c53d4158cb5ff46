"""What was granted and what was really used, for reports and for fair shares."""

from sqlalchemy.orm import Mapped, mapped_column

from ..core.fields import ExactSlots
from ..core.slots import Slots
from .base import Base, Document, Serial


class GrantRow(Base):
    """A past allocation: one kernel at one size, up to its resize or its end."""

    __tablename__ = "grants"

    id: Mapped[int] = mapped_column(Serial, primary_key=True)
    user: Mapped[str]
    group: Mapped[str | None]
    domain: Mapped[str]
    slots: Mapped[Slots] = mapped_column(Document(ExactSlots))
    started_at: Mapped[float]
    ended_at: Mapped[float] = mapped_column(index=True)


class UseRow(Base):
    """Measured use in one hour. With no group, `group` is empty."""

    __tablename__ = "hourly_use"

    hour: Mapped[int] = mapped_column(primary_key=True)
    """Hours since the epoch."""
    user: Mapped[str] = mapped_column(primary_key=True)
    group: Mapped[str] = mapped_column(primary_key=True)
    domain: Mapped[str] = mapped_column(primary_key=True)
    cpu_seconds: Mapped[float]
    mem_seconds: Mapped[float]
    gpu_seconds: Mapped[float]
