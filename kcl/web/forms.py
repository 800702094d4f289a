"""The images of a multipart form."""

from dataclasses import dataclass, field

from python_multipart.exceptions import MultipartParseError
from python_multipart.multipart import MultipartParser, parse_options_header

from kcl.web.running import Refused

_MOST_PARTS = 1000


@dataclass
class _Part:
    headers: bytearray = field(default_factory=bytearray)
    content: bytearray = field(default_factory=bytearray)

    @property
    def is_text(self) -> bool:
        """Whether it is an ordinary field. Some clients give an image no name and no type."""
        headers = self.headers.lower()
        if b"filename" in headers or b"image/" in headers or b"\0" in self.content:
            return False
        try:
            self.content.decode()
        except UnicodeDecodeError:
            return False
        return True


def files_in(body: bytes, content_type: str) -> list[bytes]:
    """Passes over the fields that are text, so that no path or URL is ever opened."""
    parts: list[_Part] = []
    ends = []

    def begin_part() -> None:
        if len(parts) == _MOST_PARTS:
            raise Refused(413, f"A form may have at most {_MOST_PARTS} parts.")
        parts.append(_Part())

    boundary = parse_options_header(content_type)[1].get(b"boundary")
    if not boundary:
        raise Refused(400, "The form's Content-Type names no boundary.")
    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_header_value": lambda data, a, b: parts[-1].headers.extend(data[a:b]),
                "on_part_data": lambda data, a, b: parts[-1].content.extend(data[a:b]),
                "on_end": lambda: ends.append(True),
            },
        )
        parser.write(body)
    except (MultipartParseError, ValueError) as error:
        raise Refused(400, "The body is no multipart form with that boundary.") from error
    if not ends:
        raise Refused(400, "The form is cut short: its closing boundary is missing.")
    files = [bytes(part.content) for part in parts if not part.is_text]
    if not files:
        raise Refused(400, "The form holds no file. With curl, write -F image=@photo.jpg.")
    return files
