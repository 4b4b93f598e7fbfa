"""The image in a request: the body itself, a part of a form, or base64 inside text."""

import base64
import json
import string
from collections.abc import Iterator
from itertools import repeat
from typing import Any, NamedTuple
from urllib.parse import unquote_plus

from python_multipart import create_form_parser
from starlette.requests import Request

from edge_secl.data.images.headers import format_of
from edge_secl.errors import InputError
from edge_secl.station.http.workers import Workers

MAX_VALUES = 1000  # in a form or in JSON, whose parsed values take many times the bytes of the body
MAX_FIELD = 4096  # bytes of a field that is not the image
WAYS = 'Send the file as the body, as a form\'s file (`curl -F file=@PATH`), or as JSON: {"image": "<base64>"}.'
_ESCAPED = b"+/=:,\r\n"  # what percent-encoding changes in base64 and in a data URL
_FILE = {"type": "string", "format": "binary"}
_BASE64 = {"type": "object", "properties": {"image": {"type": "string", "format": "byte"}}, "required": ["image"]}
Fields = list[tuple[str, bytes]]


class Upload(NamedTuple):
    image: bytes
    path: str | None  # the name of a form's file
    fields: dict[str, str]  # the short texts that came with it


def body_schema(kinds: dict[str, Any]) -> dict[str, Any]:
    """A route's body for the API's reference: a schema for each content type, beside plain bytes."""
    content = {kind: {"schema": schema} for kind, schema in (kinds | {"application/octet-stream": _FILE}).items()}
    return {"requestBody": {"required": True, "content": content}}


def uploads_schema(several: bool = False) -> dict[str, Any]:
    file = {"type": "array", "items": _FILE} if several else _FILE
    form = {"type": "object", "properties": {"file": file}, "required": ["file"]}
    return body_schema({"multipart/form-data": form, "application/json": _BASE64})


async def read_upload(request: Request, workers: Workers) -> Upload:
    return (await read_uploads(request, workers, several=False))[0]


async def read_uploads(request: Request, workers: Workers, several: bool = True) -> list[Upload]:
    """Only a form's files can be several. No other Content-Type is believed: curl calls any body a URL-encoded form."""
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        return await _from_form(request, workers, several)
    if not (body := await request.body()):
        raise InputError(f"The request has no image. {WAYS}")
    if _is_image(body):
        return [Upload(body, None, {})]
    copies = 6 if body.isascii() and b"\\u" not in body else 12  # one wide character widens Python's whole string
    return [await workers.call(unwrapped, body, memory=copies * len(body))]


def unwrapped(body: bytes) -> Upload:
    """The image in JSON, in a URL-encoded form, or in bare base64."""
    text = body.removeprefix(b"\xef\xbb\xbf").strip()
    if text.startswith(b"--"):
        raise InputError(f"The body is a form, but its Content-Type is not multipart/form-data with a boundary. {WAYS}")
    if text[:32].translate(None, string.printable.encode()) and not text.startswith(b"{"):
        raise InputError(
            f"The body begins with {body[:12]!r}, as no image file does. It is wrapped, compressed, raw pixels or in a "
            f"format that cannot be read. {WAYS}"
        )
    if sum(map(text.count, b",&[{")) > MAX_VALUES:
        raise InputError(f"The body is text with over {MAX_VALUES} values, such as a list of pixels or bytes. {WAYS}")
    if text.startswith((b"{", b"[", b'"')):
        try:
            fields = list(_strings(json.loads(text, strict=False)))  # base64 may come with raw line breaks
        except (ValueError, RecursionError) as error:
            raise InputError(f"The body begins like JSON, but is not ({error}). {WAYS}") from error
        return _from_fields(fields, "JSON")
    if image := _decoded(text):
        return Upload(image, None, {})
    pairs = (pair.partition(b"=") for pair in text.split(b"&"))
    upload = _from_fields([(_text(key[:MAX_FIELD]), value) for key, _, value in pairs], "text")
    return upload._replace(fields={key: unquote_plus(value) for key, value in upload.fields.items()})


async def _from_form(request: Request, workers: Workers, several: bool) -> list[Upload]:
    """Starlette's reader takes a part with no file name for text, and writes large files to disk."""
    fields: Fields = []
    files: Fields = []

    def on_field(field: Any) -> None:
        fields.append((_text(field.field_name or b""), field.value or b""))

    def on_file(file: Any) -> None:
        files.append((_text(file.file_name), file.file_object.getvalue()))
        file.file_object.truncate(0)  # not closed, since older releases of the parser flush it once more

    try:
        headers = {"Content-Type": request.headers["content-type"].encode("latin-1")}
        parser = create_form_parser(headers, on_field, on_file, config={"MAX_MEMORY_FILE_SIZE": float("inf")})
        async for chunk in request.stream():
            parser.write(chunk)
            if len(files) > (MAX_VALUES if several else 1) or len(fields) > MAX_VALUES:
                most = f"{MAX_VALUES} files" if several else "one file"
                raise InputError(f"The form has too many files or fields. Send at most {most} and {MAX_VALUES} fields.")
        if not any(content for _, content in files):
            return [await workers.call(_from_fields, fields[:], "form", memory=sum(4 * len(x) for _, x in fields))]
        uploads, texts = [], _short(fields)
        for path, content in files:
            # A file that is no image, even as base64, is for the decoder to explain.
            image = content if _is_image(content) else await workers.call(_decoded, content, memory=4 * len(content))
            uploads.append(Upload(image or content, path, texts))
        return uploads
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"The form is malformed. {WAYS}") from error
    finally:  # the parser is a cycle, and would keep these until Python's next full collection
        fields.clear()
        files.clear()


def _from_fields(fields: Fields, wrapping: str) -> Upload:
    images = list(filter(None, (value if _is_image(value) else _decoded(value) for _, value in fields)))
    if len(images) > 1:
        raise InputError(f"The {wrapping} has several images. Send one in each request.")
    if not images:
        raise InputError(f"The {wrapping} that was sent holds no image file. Addresses and paths are not read. {WAYS}")
    return Upload(images[0], None, _short(fields))


def _strings(value: Any, key: str = "") -> Iterator[tuple[str, bytes]]:
    """Each string in JSON at any depth, with the key that it stands under."""
    if isinstance(value, str):
        yield key, value.encode(errors="replace")
    elif isinstance(value, dict | list):
        for name, inner in value.items() if isinstance(value, dict) else zip(repeat(key), value):
            yield from _strings(inner, name)


def _decoded(text: bytes) -> bytes | None:
    """The image file in base64 of either alphabet, padded or not, that may be a data URL or be percent-encoded."""
    if b"%" in text:  # `unquote` would take many times the memory of the text
        for char in _ESCAPED:
            text = text.replace(b"%%%02X" % char, bytes([char])).replace(b"%%%02x" % char, bytes([char]))
    if text.lstrip().startswith(b"data:"):
        text = text.partition(b",")[2]
    try:
        data = base64.urlsafe_b64decode(text + b"==")  # it passes over line breaks and spare padding
    except ValueError:
        return None
    return data if _is_image(data) else None


def _is_image(data: bytes) -> bool:
    """Words such as BMW and P1 begin as image files do. HEIC and MP4 pass, since the decoder knows what to advise."""
    is_word = len(data) <= 256 and data.isascii()
    return not is_word and (format_of(data) is not None or data[4:8] == b"ftyp")


def _short(fields: Fields) -> dict[str, str]:
    return {key: _text(value) for key, value in fields if len(value) <= MAX_FIELD}


def _text(data: bytes) -> str:
    return data.decode(errors="replace")
