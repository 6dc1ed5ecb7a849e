"""Where the gateway listens, and on what terms."""

from typing import Self

from pydantic import Field, model_validator

from farm.config import Config, Options

LOOPBACK = ("127.0.0.1", "localhost", "::1")


class GatewaySettings(Config):
    host: str
    port: int = Field(ge=0, le=65535)
    token: str | None = Field(pattern=r"^[A-Za-z0-9_-]{16,256}$", repr=False)
    rate: float = Field(gt=0)  # Submissions a second.
    options: Options

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if self.host not in LOOPBACK and not self.token:
            raise ValueError(f"it runs code, so to listen on {self.host} set FARM_GATEWAY_TOKEN")
        return self
