"""A microcontroller asks over a serial line, and the device that has the model answers.

`frames` and `messages` are the protocol, `host` is the device's side, `client` plays the board, and `FirmwareBridge/`
holds the board's side in C. docs/reference/serial.md is the manual.
"""
