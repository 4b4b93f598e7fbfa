"""Images as cameras give them."""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from firmware_bridge.messages import Code, Refusal

MAX_BYTES = 8 << 20


class Format(IntEnum):
    GREY = 1
    RGB888 = 2
    RGB565_LE = 3
    RGB565_BE = 4
    JPEG = 5


PIXEL_BYTES = {Format.GREY: 1, Format.RGB888: 3, Format.RGB565_LE: 2, Format.RGB565_BE: 2}
_WORDS = {Format.RGB565_LE: "<u2", Format.RGB565_BE: ">u2"}

Picture = np.ndarray | bytes  # RGB uint8 [height, width, 3], or a JPEG file


@dataclass(frozen=True)
class WireImage:
    format: Format
    width: int  # a JPEG carries its own size, and these are ignored
    height: int
    data: bytes

    @classmethod
    def of(cls, rgb: np.ndarray, format: Format) -> "WireImage":
        """What a camera with a raw format would give for these pixels."""
        if format == Format.GREY:
            values = (rgb @ np.array([0.299, 0.587, 0.114])).round().astype(np.uint8)
        elif format == Format.RGB888:
            values = rgb
        else:
            red, green, blue = np.moveaxis(rgb.astype(np.uint16), 2, 0)
            values = (red >> 3 << 11 | green >> 2 << 5 | blue >> 3).astype(_WORDS[format])
        return cls(format, rgb.shape[1], rgb.shape[0], values.tobytes())

    def check(self, received: int, whole: bool) -> None:
        """Refuse as soon as the header, and the count of bytes so far, show that the image cannot be used."""
        due = self.width * self.height * PIXEL_BYTES.get(self.format, 0)
        if max(due, received) > MAX_BYTES:
            raise Refusal(Code.TOO_LARGE, f"An image may have {MAX_BYTES >> 20} MiB. Send a smaller one, or a JPEG.")
        if self.format == Format.JPEG:
            return
        if not due:
            raise Refusal(Code.BAD_IMAGE, "The width or the height is 0. Only a JPEG may leave them out.")
        if received > due or (whole and received < due):
            raise Refusal(
                Code.BAD_IMAGE,
                f"{self.width} x {self.height} {self.format.name} is {due} bytes, but {received} came. "
                "Check the size and the format.",
            )

    def picture(self) -> Picture:
        self.check(len(self.data), whole=True)
        if self.format == Format.JPEG:
            if not self.data.startswith(b"\xff\xd8"):
                raise Refusal(Code.BAD_IMAGE, "A JPEG starts with FF D8, and this does not. Check the format.")
            return self.data
        values = np.frombuffer(self.data, _WORDS.get(self.format, "u1")).reshape(self.height, self.width, -1)
        if self.format in _WORDS:
            # The top bits are repeated below, so that white stays 255.
            red, green, blue = values >> 11, values >> 5 & 63, values & 31
            values = np.concatenate([red << 3 | red >> 2, green << 2 | green >> 4, blue << 3 | blue >> 2], 2)
        return np.broadcast_to(values, (self.height, self.width, 3)).astype(np.uint8, order="C")
