"""Keypairs, and the nonces of the requests that they signed."""

from sqlalchemy.orm import Mapped, mapped_column

from .base import Base


class KeypairRow(Base):
    __tablename__ = "keypairs"

    access_key: Mapped[str] = mapped_column(primary_key=True)
    user: Mapped[str] = mapped_column(index=True)
    sealed: Mapped[bytes]
    active: Mapped[bool]
    created_at: Mapped[float]
