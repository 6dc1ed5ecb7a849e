"""Where the gateway listens, and on what terms."""

from pydantic import Field

from farm.schema.config import Config, Options


class GatewaySettings(Config):
    host: str
    port: int = Field(ge=0, le=65535)
    token: str | None = Field(pattern=r"^[A-Za-z0-9_-]{16,256}$", repr=False)  # Or the farm's.
    rate: float = Field(gt=0)  # Submissions a second.
    options: Options
