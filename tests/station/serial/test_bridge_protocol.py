"""The serial protocol, in Python and in C, on simulated lines."""

import json
import random
import shutil
import subprocess
from dataclasses import replace
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st

from firmware_bridge.client import Status
from firmware_bridge.frames import MAX_PAYLOAD, MAX_WIRE, NUMBERS, Decoder, Frame, Kind, checksum
from firmware_bridge.host import Host
from firmware_bridge.images import PIXEL_BYTES, Format, WireImage
from firmware_bridge.messages import Answer, Code, Progress
from tools.firmware import boards
from tools.firmware.noisy_link import LockstepLine, Recorder, python_board, traffic, trial

GOLDEN = json.loads((boards.HARNESS / "golden.json").read_text("utf-8"))
GOLDEN_FRAMES = [[bytes.fromhex(side) for side in pair] for step in GOLDEN for pair in step["frames"]]
SMALL = WireImage(Format.GREY, 2, 2, bytes(4))
LARGE = WireImage(Format.GREY, 30, 30, bytes(900))

payloads = st.binary(max_size=MAX_PAYLOAD) | st.builds(
    lambda byte, size: bytes([byte]) * size, st.sampled_from([0, 1, 255]), st.sampled_from([244, MAX_PAYLOAD])
)
frames = st.builds(Frame, st.integers(0, 255), st.integers(0, NUMBERS - 1), payloads)
noise = st.binary(max_size=40) | st.integers(245, 600).map(lambda size: b"\x01" * size)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc, to build the firmware natively")
    folder = tmp_path_factory.mktemp("native")
    return {port: boards.build_native(folder, port) for port in ("lockstep", None)}


@pytest.fixture
def c_board(built, tmp_path):
    return partial(boards.run_lockstep, built["lockstep"], tmp_path)


@pytest.fixture(params=["python", "c"])
def board(request):
    return python_board if request.param == "python" else request.getfixturevalue("c_board")


@pytest.fixture(scope="module", params=["python", "c"])
def recode(request):
    """Decode a stream, and encode the frames found."""
    if request.param == "c":
        program = request.getfixturevalue("built")[None]
        return lambda data: subprocess.run([program], input=data, stdout=subprocess.PIPE, check=True).stdout
    return lambda data: b"".join(frame.encode() for frame in Decoder().feed(data))


def golden_command(step):
    def word(value):
        if not isinstance(value, dict):
            return value
        return WireImage(Format(value["format"]), value["width"], value["height"], bytes.fromhex(value["data"]))

    return tuple(map(word, step["command"]))


def golden_line():
    left = list(GOLDEN_FRAMES)

    def line(written):
        due, reply = left.pop(0)
        assert written.hex() == due.hex()
        return reply

    return line


def test_the_host_gives_the_golden_replies():
    host = Host(Recorder().device, number=NUMBERS - 4)
    assert [host.feed(sent).hex() for sent, _ in GOLDEN_FRAMES] == [reply.hex() for _, reply in GOLDEN_FRAMES]


def test_the_c_source_sends_and_reads_the_golden_frames(c_board):
    assert c_board([golden_command(step) for step in GOLDEN], golden_line()) == [step["result"] for step in GOLDEN]


def test_the_client_sends_and_reads_the_golden_frames():
    client = LockstepLine(golden_line()).client()
    assert client.tasks() == ["lamps", "parts"]
    assert client.classes("lamps") == ["amber", "grün"]
    assert client.status() == Status(7, 2, Progress(waiting=3, free_kib=70_000, message="Idle."))
    *classified, save, learn, short = GOLDEN[6:]
    for step in classified:
        _, image, task = golden_command(step)
        assert client.classify(image, task) == Answer(task or None, 258, step["result"][3], 0.9375, False, 7)
    assert client.save(*golden_command(save)[1:]) == client.learn(*golden_command(learn)[1:]) == 5
    with pytest.raises(Exception, match=short["result"][1]):
        client.classify(*golden_command(short)[1:])


@pytest.mark.parametrize("verdict", ["pass", "fail"])
def test_a_verdict_follows_all_that_older_firmware_reads(verdict, c_board):
    def host(verdict):
        answer = Answer("t" * 100, 1, "l" * 100, 1.0, False, 2, verdict)
        return Host(replace(Recorder().device, classify=lambda *_: answer), number=0)

    assert LockstepLine(host(verdict).feed).client().classify(SMALL).verdict == verdict
    with_it, without = (c_board([("classify", SMALL, "")], host(each).feed)[0] for each in (verdict, None))
    assert with_it == [*without, verdict]

    def reply(verdict):
        replies, bridge = [], host(verdict)
        LockstepLine(lambda sent: replies.append(bridge.feed(sent)) or replies[-1]).client().classify(SMALL)
        return next(iter(Decoder().feed(replies[-1]))).payload

    assert reply(verdict)[:-1] == reply(None)


@given(st.lists(st.tuples(noise, frames), max_size=6))
def test_a_decoder_finds_every_frame_amid_noise(recode, pieces):
    assert all(len(frame.encode()) <= MAX_WIRE for _, frame in pieces)
    stream = b"".join(junk + frame.encode() for junk, frame in pieces)
    assert recode(stream) == b"".join(frame.encode() for _, frame in pieces)


@pytest.mark.parametrize("size", [0, 17, MAX_PAYLOAD])
def test_a_decoder_takes_no_frame_with_a_byte_flipped_dropped_or_inserted(recode, size):
    chance = random.Random(size)
    sound = Frame(Kind.ONLY, 5, bytes(chance.choices((0, 1, 7, 255), k=size))).encode()
    damaged = []
    for at in range(1, len(sound) - 1):
        damaged += [sound[:at] + bytes([sound[at] ^ 1 << bit]) + sound[at + 1 :] for bit in range(8)]
        damaged += [sound[:at] + sound[at + 1 :], sound[:at] + bytes([chance.randint(1, 255)]) + sound[at:]]
    assert recode(b"".join(damaged) + sound) == sound


@given(st.lists(frames, max_size=4), st.integers(1, 300))
def test_the_decoder_does_not_mind_how_the_stream_is_cut(sent, step):
    stream, decoder = b"".join(frame.encode() for frame in sent), Decoder()
    assert [frame for at in range(0, len(stream), step) for frame in decoder.feed(stream[at : at + step])] == sent


@given(st.lists(st.tuples(st.integers(0x10, 0x13), st.integers(0, 7), st.binary(max_size=20)), max_size=8))
def test_the_host_answers_any_sound_frame_and_never_fails(chunks):
    host = Host(Recorder().device, number=0)
    for number, (kind, request, rest) in enumerate(chunks, 1):
        (reply,) = Decoder().feed(host.feed(Frame(kind, number, bytes([request]) + rest).encode()))
        assert reply.number == number
        assert reply.kind != Kind.ERROR or reply.payload[4] != Code.FAILED


def test_the_c_source_stays_in_bounds_on_malformed_answers(c_board):
    chance, host = random.Random(0), Host(Recorder().device)

    def line(written):
        (reply,) = Decoder().feed(host.feed(written))
        if reply.kind != Kind.WELCOME:
            size = chance.choice((0, 3, 9, 15, 120, MAX_PAYLOAD - 4))
            body = bytes(chance.choices((0, 65), (1, chance.choice((3, 90, 9999))), k=size))
            reply = Frame(chance.choice((Kind.ANSWER, Kind.ERROR)), reply.number, reply.payload[:4] + body)
        return reply.encode()

    results = c_board([("classify", SMALL, ""), ("task", 0), ("status",), ("learn", "a")] * 200, line)
    assert {result[0] for result in results} == {"0", "-4", str(Code.FAILED.value)}


def test_ten_thousand_frames_cross_a_noisy_line(board):
    found = trial(board, 2400)
    assert found["frames_from_board"] > 10_000
    assert min(found[harm] for harm in ("flipped", "dropped", "inserted", "repeated", "delayed")) > 100
    assert (found["answered"], found["wrong_answers"], found["wrong_actions"], found["double_actions"]) == (
        2400,
        0,
        0,
        0,
    )


def test_nothing_acts_twice_while_the_bridge_keeps_restarting(board):
    found = trial(board, 500, seed=1, share=0.4, restarts=0.1)
    assert 100 < found["answered"] < 500
    assert (found["wrong_answers"], found["wrong_actions"], found["double_actions"]) == (0, 0, 0)


def test_a_restart_between_requests_goes_unnoticed(board):
    recorder, hosts = Recorder(), []

    def line(written):
        if len(hosts) == len(recorder.actions):
            hosts.append(Host(recorder.device, number=1000 * len(hosts)))
        return hosts[-1].feed(written)

    results = board([("learn", "a"), ("learn", "bb"), ("classify", LARGE, ""), ("save", SMALL, "a", "x")], line)
    assert [result[0] for result in results] == ["0"] * 4


def test_a_board_that_restarts_is_not_given_its_old_answer(board):
    recorder = Recorder()
    host = Host(recorder.device)
    assert board([("learn", "a")], host.feed) == board([("learn", "a")], host.feed) == [["0", "1"]]
    assert len(recorder.actions) == 2


def test_an_answer_to_other_bytes_is_not_taken(board):
    host = Host(Recorder().device)

    def line(written):
        (reply,) = Decoder().feed(host.feed(written))
        other = replace(reply, payload=checksum(b"another request") + bytes(4))
        return other.encode() * (reply.kind == Kind.ANSWER) + reply.encode()

    assert board([("learn", "abc")], line) == [["0", "3"]]


@pytest.mark.parametrize("line", [lambda _: b"", lambda sent: sent, lambda _: b"booting\r\n" * 99])
def test_a_silent_echoing_or_babbling_line_times_out(board, line):
    assert board([("classify", LARGE, "")], line) == [["-1", ""]]


def test_another_protocol_is_noticed(c_board):
    def line(written):
        return Frame(Kind.WELCOME, Decoder().feed(written)[0].number, b"\x02").encode()

    assert c_board([("status",)], line) == [["-3", ""]]
    with pytest.raises(Exception, match="does not speak protocol 1"):
        LockstepLine(line).client().status()


def test_the_c_source_notices_misuse(c_board):
    commands = [("end",), ("save", LARGE, "t" * 101, "a"), ("save", LARGE, "t" * 100, "a" * 100), ("end",)]
    assert c_board(commands, Host(Recorder().device).feed) == [["-5", ""], ["-5", ""], ["0", "100"], ["-5", ""]]


@pytest.mark.parametrize(
    ("command", "code"),
    [
        (("save", LARGE, "a", "b"), Code.DISABLED),
        (("learn", "a"), Code.DISABLED),
        (("classify", replace(LARGE, width=65535, height=65535), ""), Code.TOO_LARGE),
        (("classify", replace(LARGE, width=0), ""), Code.BAD_IMAGE),
        (("classify", replace(LARGE, width=1), ""), Code.BAD_IMAGE),
        (("classify", replace(LARGE, format=9), ""), Code.BAD_IMAGE),
        (("classify", replace(SMALL, format=Format.JPEG), ""), Code.BAD_IMAGE),
    ],
)
def test_a_bad_request_is_refused_at_its_first_chunk(board, command, code):
    host, written = Host(replace(Recorder().device, learner=None)), []
    refused, after = board([command, ("classify", SMALL, "")], lambda frame: written.append(frame) or host.feed(frame))
    assert (int(refused[0]), after[0], len(written)) == (code, "0", 3)


def test_a_failing_callable_is_an_error_for_the_board(board):
    host = Host(replace(Recorder().device, classify=lambda *_: 1 / 0))
    assert board([("classify", SMALL, ""), ("learn", "a")], host.feed) == [["10", "division by zero"], ["0", "1"]]


def test_a_long_label_is_cut_between_characters(board):
    host = Host(replace(Recorder().device, classify=lambda *_: Answer("t" * 200, 1, "猫" * 80, 1.0, None, 2)))
    assert board([("classify", SMALL, "")], host.feed) == [["0", "t" * 100, "1", "猫" * 33, "10000", "2", "2"]]


@pytest.mark.parametrize("format", PIXEL_BYTES)
def test_nine_tenths_of_the_bytes_are_pixels(format):
    counts = traffic(WireImage(format, 96, 96, random.Random(0).randbytes(96 * 96 * PIXEL_BYTES[format])))
    assert counts["payload"] >= 0.9 * (counts["sent"] + counts["received"])
