"""The options of `kcl serve`."""

from dataclasses import dataclass

from kcl.options.fields import Options, option


@dataclass(frozen=True)
class ServerOptions(Options):
    host: str = option("127.0.0.1", "Where it listens. 0.0.0.0 lets other machines in.")
    port: int = option(8501, "0 takes any free one.", at_least=0, at_most=65535)
    name: str | None = option(None, "The model's name under /v1/models. Unset, its folder's.")
    max_megabytes: float = option(32.0, "A larger request gets status 413.", above=0)
    max_megapixels: float = option(
        25.0, "A larger image is refused. A request may have 16 times as many.", above=0
    )
    allow_origin: tuple[str, ...] = option((), "Sites whose pages may call it, or * for all.")
    upload_seconds: float = option(30.0, "A slower request gets status 408.", above=0)
    queue_size: int = option(64, "A request beyond so many at once gets status 503.", at_least=1)
    poll_seconds: float = option(1.0, "How often it looks for a new version.", above=0)
